"""What "Try it" does to the form: it puts one method in, and keeps whatever else the user has chosen."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy

from fldash import catalog
from fldash.attacks import Attack, Disguise, Trigger
from fldash.attacks.backdoors import Backdoor
from fldash.core.errors import InputError
from fldash.core.method import Method
from fldash.core.parameters import as_table
from fldash.data import DataSource, Partition, imported_files
from fldash.defenses import Defense
from fldash.defenses.base import Phase
from fldash.engine.changes import with_changes
from fldash.engine.experiment import Experiment
from fldash.presets import preset_names, preset_values
from fldash.training import Training
from fldash.ui.draft_values import Values, completed, example, swapped
from fldash.ui.drafts import Draft

NAME_PREFIX = "Trying "
A_TABLE = "breast_cancer"
ANY_DATA_ATTACK = {"name": "sign_flip", "clients": 4, "scale": 3}
MAY_GIVE_WAY = {"server": "server", "warm_start": "warm_start", "defense": "defense", "server_lr": "defense"}
"""Settings that a training scheme may rule out, each with the field at which it then complains."""


def with_method(draft: Draft, method: type[Method]) -> Draft:
    values = draft.values
    untouched = {key for key, value in example().items() if values[key] == value and key not in draft.tried}
    if issubclass(method, Attack):
        part = "attacks"
        changes: Values = {part: _with_attack([] if part in untouched else values[part], values["clients"], method)}
    elif issubclass(method, Trigger):
        part = "attacks"
        changes = {part: _with_trigger(values[part], values["clients"], method)}
        if method.fits == "tables" and "data" in untouched:
            changes["data"] = {"name": A_TABLE}
        elif method.fits == "text" and "data" in untouched and (texts := imported_texts()):
            changes["data"] = {"name": texts[0]}
    elif issubclass(method, Disguise):
        part = "attacks"
        changes = {part: _with_disguise(values[part], values["clients"], method)}
    elif issubclass(method, Defense):
        part = "defense"
        changes = {part: _with_step(None if part in untouched else values[part], method)}
    elif issubclass(method, Partition):
        part = "data"
        changes = {part: values[part] | {"partition": swapped(values[part]["partition"], Partition, method)}}
    else:
        part = method.kind
        base = next(base for base in catalog.BASES if issubclass(method, base))
        changes = {part: swapped(values[part], base, method)}
        if issubclass(method, DataSource):
            changes = _for_data(changes[part], method, untouched)
        elif issubclass(method, Training) and method.sends_gradients:
            changes = _for_single_steps(changes[part], method, untouched)
    if "name" in untouched or values["name"].startswith(NAME_PREFIX):
        changes["name"] = f"{NAME_PREFIX}{method.title}"
    values = values | changes
    if issubclass(method, Training) and (method.needs or method.has_own_server):
        values = _making_room(values, method)
    return draft._replace(values=completed(values), tried=tuple({*draft.tried, part}))


def has_sites(draft: Draft) -> bool:
    source = DataSource.registered().get(draft.values["data"]["name"])
    return bool(source and source.site_names)


def imported_texts() -> list[str]:
    """The newest first. No built-in data set is text."""
    paths, names = imported_files.paths(), []
    for name in sorted(paths, key=lambda name: -paths[name].stat().st_mtime):
        with suppress(InputError):
            names += [name] if imported_files.about(paths[name]).get("is_text") else []
    return names


def _with_attack(attacks: list[Values], clients: int, method: type[Attack]) -> list[Values]:
    if any(attack["name"] == method.name for attack in attacks):
        return attacks
    one_in = 10 if attacks else 5
    return [*attacks, {"name": method.name, "clients": max(1, clients // one_in)}]


def _first_that(
    fits: Callable[[type[Attack]], bool], attacks: list[Values], clients: int
) -> tuple[list[Values], Values]:
    """A copy of the attacks, and the first entry of it that fits. If none does, a backdoor is added."""
    known = Attack.registered()
    attacks = deepcopy(attacks)
    for attack in attacks:
        if attack["name"] in known and fits(known[attack["name"]]):
            return attacks, attack
    attacks = _with_attack(attacks, clients, Backdoor)
    return attacks, attacks[-1]


def _with_trigger(attacks: list[Values], clients: int, method: type[Trigger]) -> list[Values]:
    attacks, backdoor = _first_that(lambda attack: issubclass(attack, Backdoor), attacks, clients)
    if as_table(backdoor.get("trigger"))["name"] != method.name:
        backdoor |= {"trigger": method.name, "column": None, "value": None}
    return attacks


def _with_disguise(attacks: list[Values], clients: int, method: type[Disguise]) -> list[Values]:
    attacks, attack = _first_that(lambda attack: attack.role == "attacker", attacks, clients)
    disguises = attack.setdefault("disguises", [])
    if all(disguise["name"] != method.name for disguise in disguises):
        disguises.append({"name": method.name})
    return attacks


def _with_step(defense: Values | None, method: type[Defense]) -> Values:
    """A defense takes the place of the one before. Stages gather around it, in an order that can run."""
    known = Defense.registered()
    steps = [] if defense is None else defense["stages"] if defense["name"] == "stack" else [defense]
    if any(step["name"] == method.name for step in steps) or (defense and defense["name"] == method.name):
        return defense or {}
    new = {"name": method.name}
    if method.kind == "defense":
        rules = [step for step in steps if known.get(step["name"], method).kind == "defense"]
        steps = [step for step in steps if step not in rules]
        new = swapped(rules[0], Defense, method) if rules else new
        if not steps or method.is_wrapper:
            return new

    def place(step: Values) -> Phase:
        found = known.get(step["name"])
        return found.phase if found and found.kind == "stage" else Phase.COMBINE

    return {"name": "stack", "stages": sorted([*steps, new], key=place)}


def _for_data(data: Values, source: type[DataSource], untouched: set[str]) -> Values:
    if not source.site_names and data.get("partition", {}).get("name") == "site":
        del data["partition"]
    return {"data": data} | ({"attacks": [ANY_DATA_ATTACK]} if "attacks" in untouched else {})


def _making_room(values: Values, method: type[Training]) -> Values:
    """With what the scheme needs, and with the defaults in the place of what it still rules out."""
    values = with_changes(values, method.needs)
    for suspect in MAY_GIVE_WAY:
        try:
            Experiment.parse(values)
        except InputError as error:
            if any(problem.field == MAY_GIVE_WAY[suspect] for problem in error.problems):
                del values[suspect]
    return values


def _for_single_steps(training: Values, method: type[Training], untouched: set[str]) -> Values:
    """A round is then a single step, so the example's thirty would learn nothing."""
    preset = {"defense": {"name": "fedavg"}} | preset_values(
        method.name if method.name in preset_names() else "byrd_saga"
    )
    if untouched >= {"data", "model", "training", "defense", "attacks", "clients"}:
        taken = untouched - {"name", "notes"}
        training = preset["training"] | training
    else:
        is_own_defense = method.rule is not Training.rule
        taken = untouched & {"rounds", "record_every", *(["defense"] if is_own_defense else [])}
    return {key: value for key, value in preset.items() if key in taken} | {"training": training}
