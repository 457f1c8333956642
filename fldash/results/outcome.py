"""A run's result in words, always against its controls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fldash.core import formatting
from fldash.core.formatting import percent
from fldash.results import vocabulary
from fldash.results.harm import harm
from fldash.results.stored_attacks import attacks_of, has_attackers
from fldash.results.stored_run import StoredRun
from fldash.runs import Run

SLIGHT_HARM = 0.05
"""Harm up to this counts as none."""

Tone = Literal["good", "bad", "neutral"]


class Outcome(NamedTuple):
    tone: Tone
    sentence: str


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    against: str
    help: str


def control_notices(run: Run, controls: dict[str, Run]) -> list[str]:
    notices = []
    for kind in run.controls:
        name = vocabulary.CONTROLS[kind].lower()
        if kind not in controls:
            notices.append(f"The {name} control was deleted, so it is not drawn. Clone this run to get a new one.")
        elif controls[kind].status == "failed":
            notices.append(f"The {name} control failed. {controls[kind].error}")
    return notices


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


def _recorded_outcome(stored: StoredRun) -> Outcome:
    """Never good or bad: that would take the truth, and controls."""
    last, share, parts = stored.last_round, stored.left_out_share(), []
    if latest := stored.latest("accuracy"):
        parts.append(f"accuracy is {percent(latest[1])}" + f" (as of round {latest[0]})" * (latest[0] < last))
    if share is not None:
        parts.append(f"{percent(share)} of the updates were left out")
    after = f"After {formatting.plural(last, 'round')}"
    told = f"{after}, {' and '.join(parts)}." if parts else f"{after}, no accuracy has been reported."
    return Outcome("neutral", f"{told} This is a real federation, so whether anyone attacks is not known.")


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


def _figures(stored: StoredRun, controls: dict[str, StoredRun]) -> str:
    def clause(metric: str) -> str:
        others = [
            f"{percent(value)} {vocabulary.CONTROLS[kind].lower()}"
            for kind, control in controls.items()
            if control.last_round >= stored.last_round
            and (value := control.value(metric, stored.last_round)) is not None
        ]
        return f"{vocabulary.METRICS[metric].lower()} is {percent(stored.value(metric))}" + (
            f" ({', '.join(others)})" if others else ""
        )

    return " and ".join(clause(metric) for metric in ("attack_success", "accuracy") if stored.value(metric) is not None)


def outcome(stored: StoredRun, controls: dict[str, StoredRun]) -> Outcome:
    run, figures = stored.run, _figures(stored, controls)
    if run.status == "diverged":
        return Outcome("bad", f"The run diverged in round {run.rounds_done}. {run.error}")
    if not stored.last_round:
        return Outcome("neutral", "No round has been recorded yet.")
    if not run.has_truth:
        return _recorded_outcome(stored)
    if run.status != "finished":
        return Outcome("neutral", f"After {formatting.plural(stored.last_round, 'round')}, {figures}.")
    if not has_attackers(run):
        return Outcome("neutral", f"With nobody attacking, {figures}.")

    ended = {kind: control for kind, control in controls.items() if control.run.has_ended}
    is_undefended = not run.about["is_defended"]
    clean, undefended = ended.get("attack_free"), stored if is_undefended else ended.get("undefended")
    if clean is None or undefended is None or clean.run.status == "diverged":
        waiting = any(control.run.is_active for control in controls.values())
        caveat = (
            "the controls are still running"
            if waiting
            else "without both controls, this does not show what the defense achieved"
        )
        return Outcome("neutral", f"At the end, {figures}; {caveat}.")
    defense, suffered, threatened = (
        run.about["defense"],
        harm(run, clean.run) or 0,
        harm(undefended.run, clean.run) or 0,
    )
    if threatened <= SLIGHT_HARM:
        cost = f", except that {defense} did worse than no defense" if suffered > SLIGHT_HARM else ""
        return Outcome("neutral", f"The attack failed even undefended, so this run proves nothing{cost}: {figures}.")
    if is_undefended:
        return Outcome("bad", f"With no defense, the attack worked: {figures}.")
    if suffered <= SLIGHT_HARM:
        return Outcome("good", f"{defense} stopped the attack: {figures}.")
    if suffered <= threatened / 2:
        return Outcome("neutral", f"{defense} limited the harm but did not remove it: {figures}.")
    return Outcome("bad", f"{defense} did not stop the attack: {figures}.")
