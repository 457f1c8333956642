"""A draft is an experiment as plain values. It may be invalid, or name methods that are gone."""

import math
from typing import Any

from fldash.core import limits
from fldash.core.method import Method, Settings
from fldash.core.parameters import Parameter, as_table, parameters_of
from fldash.engine.experiment import Experiment
from fldash.presets import FEATURED, preset_values

Values = dict[str, Any]


def example() -> Values:
    """What the form opens on."""
    return completed(preset_values(FEATURED[0]) | {"name": "My experiment", "notes": ""})


def completed(values: Values, settings: type[Settings] = Experiment) -> Values:
    """Every setting, as something that its widget can hold. Values out of range stay, for the form to point at."""
    parameters = parameters_of(settings).items()
    return {name: _completed_setting(parameter, values.get(name, parameter.default)) for name, parameter in parameters}


def _completed_setting(parameter: Parameter, value: Any) -> Any:
    if not parameter.is_method:
        if parameter.is_optional and value in (None, {}):
            return None
        return value if _can_hold(parameter, value) else parameter.default
    if not parameter.is_list:
        return _completed_method(parameter, value)
    entries = value if isinstance(value, list) else parameter.default or []
    return [_completed_method(parameter, entry) for entry in entries[: limits.ATTACKS + 1]]


def _completed_method(parameter: Parameter, value: Any) -> Values:
    base: type[Method] = parameter.type
    methods = base.registered()
    table = as_table(value)
    name = table.get("name")
    if not isinstance(name, str):
        name = base.default_name or next(iter(base.nestable()))
    if name in methods:
        return {"name": name} | completed(table, methods[name])
    # The settings of a method that is gone are kept for when it comes back.
    return table | {"name": name} | completed(table, base)


def _can_hold(parameter: Parameter, value: Any) -> bool:
    if parameter.type is None:
        return value in parameter.choices
    if parameter.is_list and value not in parameter.choices:
        return isinstance(value, list) and all(isinstance(item, int | float | str) for item in value)
    if parameter.type is str or parameter.choices:
        return isinstance(value, int | float | str)
    if parameter.type is float and type(value) in (int, float):
        return abs(value) < math.nextafter(math.inf, 0)
    return type(value) is parameter.type


def is_same_setting(old: Parameter, new: Parameter) -> bool:
    """A key alone does not tell: `target` is a class to a backdoor, and a client to a mimic."""
    if (old.name, old.type, old.is_list, old.choices) != (new.name, new.type, new.is_list, new.choices):
        return False
    shorter, longer = sorted((old.title.casefold(), new.title.casefold()), key=len)
    return shorter in longer


def carried_over(given: list[tuple[Parameter, Any]], method: type[Method]) -> Values:
    """Those of the settings given to other methods that this one shares. The later of two wins."""
    own = parameters_of(method)
    shared = [(old, value) for old, value in given if old.name in own and is_same_setting(old, own[old.name])]
    return {old.name: value for old, value in shared if value is not None or own[old.name].is_optional}


def swapped(old: Values, base: type[Method], method: type[Method]) -> Values:
    """`method` in the place of `old`, with the shared settings that were not left at their defaults."""
    parameters = parameters_of(base.registered().get(old["name"], base)).values()
    given = [(parameter, old.get(parameter.name, parameter.default)) for parameter in parameters]
    changed = [(parameter, value) for parameter, value in given if not is_default(parameter, value)]
    return {"name": method.name} | carried_over(changed, method)


def is_default(parameter: Parameter, value: Any) -> bool:
    return bool(_completed_setting(parameter, value) == _completed_setting(parameter, parameter.default))
