"""A run's headline figures, each against its controls."""

from collections.abc import Callable
from dataclasses import dataclass

from fldash.core import formatting
from fldash.core.formatting import percent
from fldash.results import vocabulary
from fldash.results.stored_attacks import attacks_of
from fldash.results.stored_run import StoredRun


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    against: str
    help: str


def _control_value(control: StoredRun, metric: str, round: int) -> str:
    if control.run.status == "diverged" and control.last_round <= round:
        return "diverged"
    if not control.last_round:
        return "waiting" if control.run.is_active else "not run"
    behind = f" in round {control.last_round}" if control.last_round < round else ""
    return (formatting.number if metric == "optimality_gap" else percent)(control.value(metric, round)) + behind


def _recorded_tiles(stored: StoredRun) -> list[Tile]:
    """Only what a server can know."""

    def score(metric: str, show: Callable[[float], str]) -> Tile:
        title, source = vocabulary.METRICS[metric], vocabulary.EVALUATORS[stored.run.about["evaluated_by"]]
        help = f"The metric “{metric}” of the server's evaluation or, if it has none, of the nodes' evaluations."
        if not (latest := stored.latest(metric)):
            return Tile(title, formatting.MISSING, "Not reported", help)
        round, value = latest
        return Tile(title, show(value), f"{source}, in round {round}" if round < stored.last_round else source, help)

    replies, share = stored.evidence_of(round=stored.last_round), stored.left_out_share()
    invalid = int((replies["reason"] == "invalid").sum())
    return [
        score("accuracy", percent),
        score("loss", formatting.number),
        Tile(
            f"Replies in round {stored.last_round:,}",
            f"{len(replies):,}",
            f"{invalid:,} unusable · {formatting.plural(len(stored.roster), 'node')} seen in all",
            "A reply is unusable if it is an error, is malformed, or holds values that are not finite.",
        ),
        Tile(
            "Updates left out",
            percent(share),
            "No node has been judged as a whole" if share is None else "Over all rounds that judged nodes",
            "The share of updates that got no weight. Some rules leave out many honest ones by design.",
        ),
    ]


def tiles(stored: StoredRun, controls: dict[str, StoredRun]) -> list[Tile]:
    if not stored.run.has_truth:
        return _recorded_tiles(stored)

    is_targeted = any(attack.is_targeted for attack in attacks_of(stored.run))

    def against(metric: str) -> str:
        values = (
            f"{vocabulary.CONTROLS[kind]} {_control_value(control, metric, stored.last_round)}"
            for kind, control in controls.items()
        )
        return " · ".join(values) or "No controls to compare with"

    def left_out(label: str, metric: str, help: str) -> Tile:
        value = stored.value(f"pooled_{metric}")
        if value is not None:
            note = "Over all rounds so far" if stored.run.is_active else "Over all rounds"
            if metric == "tpr" and stored.has("attacker_weight"):
                note += f" · {percent(stored.rounds['attacker_weight'].mean())} of the weight"
            return Tile(label, percent(value), note, help)
        if stored.last_round and stored.value("pooled_fpr") is None and stored.value("pooled_tpr") is None:
            return Tile(
                label,
                formatting.MISSING,
                "No client is judged as a whole" + (" yet" if stored.run.is_active else ""),
                help,
            )
        return Tile(label, formatting.MISSING, "None has taken part", help)

    return [
        Tile(
            "Accuracy",
            percent(stored.value("accuracy")),
            against("accuracy"),
            "The share of clean test samples that the model gets right.",
        ),
        Tile(
            "Optimality gap",
            formatting.number(stored.value("optimality_gap")),
            against("optimality_gap"),
            "How far the training loss is above the lowest possible.",
        )
        if stored.has("optimality_gap") and not is_targeted
        else Tile(
            "Attack success",
            percent(stored.value("attack_success")),
            against("attack_success") if is_targeted else "No attack aims at one answer",
            "The share of targeted test samples that get the answer that the attacker wants. Some do by plain error, "
            "so compare it with the attack-free control.",
        ),
        left_out(
            "Attackers left out", "tpr", "The share of attackers' updates that got no weight (true positive rate)."
        ),
        left_out(
            "Honest left out",
            "fpr",
            "The share of honest updates that got no weight (false positive rate). Some rules leave out many.",
        ),
    ]
