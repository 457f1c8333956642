"""What is known of a run before it starts, as far as it decides whether a defense can act."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Conditions:
    rounds: int
    classes: int
    clients: int
    """How many are drawn each round."""
    rows: int
    """The fewest updates that reach the step asked. Earlier stages may leave fewer than there are clients."""


def no_majority(clients: int) -> str:
    """Why no setting helps with so few clients a round. Empty if they are enough for a majority to outvote one."""
    if clients == 1:
        return "One client is too few for any rule that compares clients: there is nobody to compare it with."
    if clients == 2:
        return "Two are too few for any rule that compares clients: when they disagree, there is no majority to trust."
    return ""


def still_warming_up(title: str, warmup: int, conditions: Conditions) -> str:
    """Why a step with this warm-up never acts. Empty if the run outlasts it."""
    if conditions.rounds > warmup:
        return ""
    cause = f"{title} only watches until round {warmup}, and this run ends with round {conditions.rounds}."
    return f"{cause} Lower warmup, or add rounds."
