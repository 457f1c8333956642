"""The base of every data set, split, model, training scheme, attack and defense.

A method is one frozen class. Its fields, bounds and docstring drive the form, the CLI, the catalog and the tests.
"""

from collections import defaultdict
from collections.abc import Mapping
from importlib import import_module
from inspect import cleandoc
from pkgutil import iter_modules
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_serializer, model_validator
from pydantic_core import ErrorDetails

from fldash.errors import InputError, Problem, unknown

REGISTRY: defaultdict[str, dict[str, type[Any]]] = defaultdict(dict)


class Settings(BaseModel):
    """Validated settings whose errors name the field, the cause and the way out."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Any) -> Self:
        """Build from plain values, such as a parsed TOML table, or raise `InputError`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(*_problems(error)) from None

    @classmethod
    def _check_keys(cls, values: Mapping[Any, Any]) -> None:
        problems = []
        for key, value in values.items():
            if key not in cls.model_fields:
                problems.append(Problem(str(key), unknown("key", key, cls.model_fields)))
            elif isinstance(value, bool) and cls.model_fields[key].annotation is not bool:
                # Pydantic would read `rounds = true` as one round.
                problems.append(Problem(key, "This setting is not a switch, so true and false do not apply."))
        if problems:
            raise InputError(*problems)

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, values: Any, handler: Any) -> Any:
        return cls._build(values, handler)

    @classmethod
    def _build(cls, values: Any, handler: Any) -> Any:
        if isinstance(values, Mapping):
            cls._check_keys(values)
        return handler(values)


class Method(Settings):
    """A subclass that sets `name` registers itself. One that does not stands for any method of its kind."""

    kind: ClassVar[str]
    name: ClassVar[str]
    title: ClassVar[str]
    paper: ClassVar[str] = ""
    assumes: ClassVar[str] = ""
    default_name: ClassVar[str | None] = None
    is_wrapper: ClassVar[bool] = False

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "name" in vars(cls):
            REGISTRY[cls.kind][cls.name] = cls
            if "title" not in vars(cls):
                cls.title = cls.name.replace("_", " ").capitalize()

    @classmethod
    def registered(cls) -> dict[str, type[Self]]:
        """The methods that can stand where this class is asked for, by name."""
        found = {name: one for kind in REGISTRY.values() for name, one in kind.items() if issubclass(one, cls)}
        return dict(sorted(found.items()))

    @classmethod
    def nestable(cls) -> dict[str, type[Self]]:
        """Those that a form offers inside another method: all but the ones that hold their own kind."""
        return {name: one for name, one in cls.registered().items() if not one.is_wrapper}

    @classmethod
    def own_fields(cls) -> list[str]:
        """The settings that it has inside another method too."""
        return list(cls.model_fields)

    @classmethod
    def paragraphs(cls) -> list[str]:
        """The docstring as plain paragraphs: first how the method works, then what else to know."""
        return [" ".join(part.split()) for part in cleandoc(cls.__doc__ or cls.title).split("\n\n")]

    @classmethod
    def _build(cls, values: Any, handler: Any) -> Any:
        if isinstance(values, str):
            values = {"name": values}
        if isinstance(values, cls):
            return values
        if not isinstance(values, Mapping):
            raise InputError('Give a table with a name, such as { name = "..." }.')
        settings = {key: value for key, value in values.items() if key != "name"}
        if hasattr(cls, "name"):
            return super()._build(settings, handler)
        options = cls.registered()
        name = values.get("name", cls.default_name)
        if name is None:
            raise InputError(Problem("name", f"Say which {cls.kind}. Choose from: {', '.join(options)}."))
        if not isinstance(name, str) or name not in options:
            raise InputError(Problem("name", unknown(cls.kind, name, options)))
        return options[name].model_validate(settings)

    @model_serializer(mode="wrap")
    def _with_name(self, handler: Any) -> dict[str, Any]:
        return {"name": self.name, **handler(self)}


def register_all(package: str) -> None:
    """Import a package's modules, so that adding a method touches its own file alone."""
    for module in iter_modules(import_module(package).__path__):
        import_module(f"{package}.{module.name}")


def _problems(error: ValidationError) -> list[Problem]:
    found: dict[str, list[str]] = defaultdict(list)
    for detail in error.errors():
        # Pydantic appends the member of a union that it tried, which is no key of ours.
        path = ".".join(str(part) for part in detail["loc"] if not _is_union_member(part))
        cause = detail.get("ctx", {}).get("error")
        for problem in cause.problems if isinstance(cause, InputError) else [Problem("", _explain(detail))]:
            found[problem.under(path).field].append(problem.message)
    return [Problem(field, " Or: ".join(dict.fromkeys(messages))) for field, messages in found.items()]


def _is_union_member(part: int | str) -> bool:
    return isinstance(part, str) and (part in ("int", "float", "str") or "[" in part or "constrained-" in part)


def _explain(detail: ErrorDetails) -> str:
    return f"{detail['msg'].replace('Input should', 'Must')}; got {repr(detail['input'])[:60]}."
