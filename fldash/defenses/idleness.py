"""Whether a defense can act at all in a run, known before the run starts."""

from dataclasses import replace
from typing import NamedTuple

from fldash.defenses.base import Defense, Mean, steps_of, steps_with_rows
from fldash.defenses.conditions import Conditions


class Idleness(NamedTuple):
    is_idle: bool
    """True if no step can do what it is for. Plain averaging is meant to do nothing, and so is not idle."""
    reasons: list[str]
    """One for each step that cannot."""


def idleness(defense: Defense, *, clients: int, rounds: int, classes: int) -> Idleness:
    if not defense.is_defense:
        return Idleness(False, [])
    conditions = Conditions(rounds, classes, clients, rows=clients)
    is_recipe = steps_of(defense) != [defense]
    if is_recipe and (reason := defense.why_idle(conditions)):
        return Idleness(True, [reason])

    reasons = []
    any_step_acts = is_blended = False
    for step, rows in steps_with_rows(defense, clients):
        only_averages = isinstance(step, Mean) or not step.is_defense
        if only_averages or (is_blended and step.needs_single_updates):
            continue
        reaching = replace(conditions, rows=rows)
        if reason := step.why_idle(reaching):
            reasons.append(reason)
        elif step.acts_alone:
            any_step_acts = True
        is_blended |= step.blends_all(reaching)
    if not any_step_acts and not reasons:
        reasons.append(f"{defense.label()} only averages, so it stops no attacker. Add a stage that does.")
    return Idleness(not any_step_acts, reasons)
