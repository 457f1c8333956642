"""A simulated run's defense as code for a Flower server."""

from pprint import pformat
from textwrap import indent
from typing import NamedTuple

from fldash.core import plugins
from fldash.defenses import Defense
from fldash.defenses.requirements import requirements
from fldash.results import stored_attacks
from fldash.runs import Run
from fldash.training import Training


class Snippet(NamedTuple):
    code: str | None
    remarks: list[str]


def flower_snippet(run: Run) -> Snippet:
    """Every value goes in as a Python literal, and none into a comment, so no name can become code."""
    plugins.refresh()
    experiment = run.experiment
    training = Training.parse(experiment["training"])
    required = requirements(Defense.parse(experiment["defense"]))
    if training.rule():
        return Snippet(None, [f"{training.title} changes what the clients do, so a strategy alone cannot run it."])

    remarks = [
        'Install "fldash[flower]" on the server, and put this in the main function of your ServerApp, where grid and '
        "model are yours. The nodes reply as they would to FedAvg, and the federation appears in this dashboard."
    ]
    if training.sends_gradients:
        remarks.append(
            "This run's clients sent gradients. Flower's nodes send trained models, so check any setting that depends "
            "on the size of an update."
        )
    if training.has_own_server or type(training).serve is not Training.serve:
        remarks.append(
            f"This run trained by {training.title}, in which the server has a part. The strategy runs only the "
            "defense, and not that scheme."
        )
    if server_step := stored_attacks.server_step(run):
        remarks.append(
            f"This run's server step was {server_step}. The strategy does not run that: it adds what the defense lets "
            "through to the model as it is, so training will go otherwise."
        )
    if stored_attacks.warm_start(run):
        remarks.append("This run began after a warm start. The strategy begins from the model that you give it.")
    if run.about["plugins"]:
        remarks.append("This run used plug-ins. If its defense is one, list its file in FLDASH_PLUGINS on the server.")

    arguments = [pformat(experiment["defense"], width=100, sort_dicts=False) + ","]
    if experiment["server_lr"] != 1 and not server_step:  # an optimizer's rate does not suit a plain step
        arguments.append(f"server_lr={experiment['server_lr']!r},")
    if required.needs_context:
        if samples := required.validation_samples:
            arguments.append(f"# At least {samples:d} clean samples that the server holds.")
        else:
            arguments.append("# Only the samples' shape matters, so one of zeros will do.")
        arguments.append("context=ServerContext(model, clean_inputs, clean_labels),")
    if samples := required.root_samples:
        arguments.append(
            f"# (server_round, arrays) -> the arrays, trained as a node would on {samples:d} clean samples."
        )
        arguments.append("root_fn=train_on_clean_samples,")
    arguments.append(f"record={run.name!r},")
    lines = [
        *(["from fldash import ServerContext"] if required.needs_context else []),
        "from fldash.flower import DefenseStrategy",
        "from flwr.app import ArrayRecord",
        "",
        "strategy = DefenseStrategy(",
        indent("\n".join(arguments), "    "),
        ")",
        f"result = strategy.start(grid, ArrayRecord(model.state_dict()), num_rounds={run.rounds_total:d})",
    ]
    return Snippet("\n".join(lines), remarks)
