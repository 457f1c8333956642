"""Which methods exist: those whose class has been defined, and those that registered providers offer."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from itertools import chain, filterfalse
from pkgutil import walk_packages
from typing import Any

from fldash.core.reserved_names import is_reserved

Provider = Callable[[], Iterable[type[Any]]]

_defined: dict[tuple[str, str], type[Any]] = {}
"""By kind and name."""
_providers: list[tuple[type, Provider]] = []
_collections: list[list[type[Any]]] = []


def is_built_in(method: type) -> bool:
    return method.__module__.startswith("fldash.")


def add(method: type[Any]) -> None:
    if _collections and not is_built_in(method):
        _collections[-1].append(method)
    else:
        _defined[method.kind, method.name] = method


def add_package(package: str) -> None:
    """Import a package's modules and subpackages, so that adding a method touches its own file alone."""
    for module in walk_packages(import_module(package).__path__, f"{package}."):
        import_module(module.name)


def add_provider(base: type, provider: Provider) -> None:
    """For methods that come and go. `provider` is asked whenever `base` or a subclass of it is looked up."""
    _providers.append((base, provider))


@contextmanager
def collecting() -> Iterator[list[type[Any]]]:
    """The methods that foreign code defines meanwhile. Afterwards they exist only if a provider offers them."""
    _collections.append([])
    try:
        yield _collections[-1]
    finally:
        _collections.pop()


def _can_be_hidden(method: type[Any]) -> bool:
    """Whether it is a built-in whose name users were once free to take."""
    return is_built_in(method) and not is_reserved(method)


@lru_cache(maxsize=64)
def _yielding_and_firm(base: type[Any], defined: tuple[type[Any], ...]) -> tuple[list[type[Any]], list[type[Any]]]:
    """Cached, since reading one experiment asks about ten times, and a sweep reads thousands."""
    own = [method for method in defined if issubclass(method, base)]
    return list(filter(_can_be_hidden, own)), list(filterfalse(_can_be_hidden, own))


def _defined_under(base: Any) -> tuple[list[type[Any]], list[type[Any]]]:
    defined: Any = tuple(_defined.values())  # mypy does not take classes for hashable
    return _yielding_and_firm(base, defined)


def candidates(base: type[Any]) -> list[type[Any]]:
    """Every subclass of `base`, hidden ones too. Of two with one name, the later wins."""
    provided = [method for scope, provider in _providers if issubclass(base, scope) for method in provider()]
    collected = [method for collection in _collections for method in collection]
    yielding, firm = _defined_under(base)
    return [*yielding, *(method for method in (*provided, *collected) if issubclass(method, base)), *firm]


def subclasses(base: type[Any]) -> dict[str, type[Any]]:
    """The methods that can stand where `base` is asked for, in order of name.

    A name is unique only among those that can stand in one place, so ask with the base of that place.
    """
    return dict(sorted({method.name: method for method in candidates(base)}.items()))


def built_in(base: type[Any]) -> dict[str, type[Any]]:
    """Those that come with fldash, hidden or not, and so are the same in every process and home folder."""
    return {method.name: method for method in chain(*_defined_under(base)) if is_built_in(method)}


def contested(method: type[Any]) -> type[Any] | None:
    """The built-in that this method's name means without plug-ins, if a plug-in may take that name."""
    base = next(parent for parent in reversed(method.__mro__) if "kind" in vars(parent))  # a stage's is Defense
    namesake = built_in(base).get(getattr(method, "name", ""))
    return namesake if namesake and _can_be_hidden(namesake) else None
