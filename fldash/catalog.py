"""Every registered method, described in plain data for the CLI, the forms and the docs."""

from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from fldash import plugins
from fldash.attacks import Attack
from fldash.data import DataSource, Partition
from fldash.defenses import Defense
from fldash.defenses.base import steps_of
from fldash.method import Method, Settings
from fldash.models import Model
from fldash.training import Training

BASES: tuple[type[Method], ...] = (Defense, Attack, Training, Model, DataSource, Partition)


@dataclass(frozen=True)
class Parameter:
    """One setting of a method."""

    name: str
    title: str
    description: str
    default: Any
    type: Any
    """bool, int, float, str or a kind of method; None if only `choices` are allowed."""
    choices: tuple[str, ...]
    is_list: bool
    is_optional: bool

    @property
    def is_method(self) -> bool:
        return isinstance(self.type, type) and issubclass(self.type, Method)


def _bare(annotation: Any) -> Any:
    return _bare(get_args(annotation)[0]) if get_origin(annotation) is Annotated else annotation


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.model_dump(mode="json", exclude_none=True) if isinstance(value, Method) else value


def _parameter(name: str, field: FieldInfo) -> Parameter:
    is_union = get_origin(field.annotation) in (Union, UnionType)
    options = [_bare(option) for option in (get_args(field.annotation) if is_union else [field.annotation])]
    choices = tuple(choice for option in options if get_origin(option) is Literal for choice in get_args(option))
    main = next((option for option in options if option is not NoneType and get_origin(option) is not Literal), None)
    is_list = get_origin(main) is list
    return Parameter(
        name=name,
        title=field.title or name.replace("_", " ").capitalize(),
        description=field.description or "",
        default=None if field.is_required() else _plain(field.get_default(call_default_factory=True)),
        type=_bare(get_args(main)[0]) if is_list else main,
        choices=choices,
        is_list=is_list,
        is_optional=NoneType in options,
    )


def parameters(settings: type[Settings]) -> dict[str, Parameter]:
    return {name: _parameter(name, field) for name, field in settings.model_fields.items()}


def methods() -> list[type[Method]]:
    """All of them, kind by kind."""
    plugins.refresh()
    return [one for base in BASES for one in sorted(base.registered().values(), key=lambda one: (one.kind, one.name))]


def entry(method: type[Method]) -> dict[str, Any]:
    described = {
        name: {"default": parameter.default, "title": parameter.title, "description": parameter.description}
        for name, parameter in parameters(method).items()
    }
    return {"kind": method.kind, "name": method.name, "params": described}


def methods_in(settings: Settings) -> list[Method]:
    """Every method that these settings name, however deep, and the steps of a recipe."""
    values = [one for _, value in settings for one in (value if isinstance(value, list) else [value])]
    inner = [found for one in values if isinstance(one, Method) for found in (one, *methods_in(one))]
    return inner + list[Method](steps_of(settings) if isinstance(settings, Defense) else [])


def in_words(settings: Settings, prefix: str = "") -> dict[str, str]:
    """Every setting under its title, such as "Defense: Attackers assumed (f)"."""
    found: dict[str, str] = {}
    for name, parameter in parameters(type(settings)).items():
        value, title = getattr(settings, name), f"{prefix}{parameter.title}"
        if parameter.is_method:
            for number, method in enumerate(value if parameter.is_list else [value], start=1):
                own = f"{title.removesuffix('s')} {number}" if parameter.is_list else title
                found |= {own: method.title} | in_words(method, f"{own}: ")
        elif prefix or name not in ("name", "notes", "seed", "device"):
            found[title] = _value_in_words(value)
    return found


def _value_in_words(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_value_in_words, value))
    if value is None or isinstance(value, bool):
        return {None: "automatic", True: "yes", False: "no"}[value]
    return value.replace("_", " ") if isinstance(value, str) else f"{value:.12g}"
