"""Whether a defense can work with so many clients a round, and what to use if not."""

from fldash.defenses.base import Defense, recipe
from fldash.errors import Problem


def problems(defense: Defense, clients: int, holder: str = "this experiment has") -> list[Problem]:
    rows = clients
    for step in recipe(defense):
        if step.rows_needed() > rows:
            return [_too_few(defense, step, rows, clients, holder)]
        if found := step.problems(rows):
            return found
        rows = step.rows_left(rows)
    return []


def warnings(defense: Defense, clients: int) -> list[str]:
    found, rows = [], clients
    for step in recipe(defense):
        found += step.warnings(rows)
        rows = step.rows_left(rows)
    return found


def _too_few(defense: Defense, step: Defense, rows: int, clients: int, holder: str) -> Problem:
    setting = step.setting_that_needs_rows()
    written = step if "stages" in type(defense).model_fields else defense
    rule = written.title if setting == "name" else f"{written.title} with {setting}={getattr(step, setting)}"
    have = f"{holder} {rows}" if rows == clients else f"the stages before it leave {rows} of {clients}"
    fitting = [
        name
        for name, other in Defense.registered().items()
        if other.suggested and name != defense.name and all(s.rows_needed() <= clients for s in recipe(other()))
    ]
    options = f"{', '.join(fitting[:-1])} or {fitting[-1]}"
    lower = f"Lower {setting}, or add clients. " if setting != "name" and step.fewest_rows() <= rows else ""
    message = f"{rule} needs at least {step.rows_needed()} clients a round, and {have}. {lower}"
    return Problem(setting if step is defense else "name", f"{message}With {clients} you can use {options}.")
