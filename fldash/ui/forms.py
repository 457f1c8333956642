"""Forms generated from the methods' schemas. They collect plain values, and leave all checking to the experiment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from fldash.core import formatting
from fldash.core.errors import Problem
from fldash.core.method import Method, Settings
from fldash.core.parameters import Parameter, parameters_of
from fldash.results import vocabulary
from fldash.ui.shell import literal

LARGEST_BROWSER_INTEGER = 2**53 - 1


class Form:
    """One drawing of a form. Each widget has a `path`, the dotted key that errors name, and a `key` that lasts."""

    def __init__(self, number: int) -> None:
        self._prefix = f"form{number}"
        self._places: dict[str, tuple[str, DeltaGenerator]] = {}

    def _widget_key(self, key: str) -> str:
        return f"{self._prefix}-{key}"

    def place_for_errors(self, path: str, title: str) -> None:
        self._places[path] = (title, st.empty())

    def show(self, problems: Iterable[Problem]) -> list[str]:
        """Put each problem beside its field, and return them all with the field's title in front."""
        lines = []
        for field, message in problems:
            while field and field not in self._places:
                field = field.rpartition(".")[0]
            title, place = self._places.get(field, ("", None))
            lines.append(f"{title}: {message}" if title else message)
            if place is not None:
                place.error(literal(message))
        return lines

    def fields(
        self, settings: type[Settings], names: Sequence[str], values: dict[str, Any], path: str, key: str
    ) -> dict[str, Any]:
        """Widgets for these fields, two to a line."""
        parameters = parameters_of(settings)
        found = {}
        waiting: list[DeltaGenerator] = []
        for name in names:
            parameter = parameters[name]
            field_path = f"{path}.{name}".lstrip(".")
            value = values.get(name, parameter.default)
            if parameter.is_method:
                found[name] = self._nested(parameter, value, field_path, f"{key}-{name}")
                waiting = []
                continue
            if not waiting:
                waiting = list(st.columns(min(2, len(names)), vertical_alignment="bottom"))
                below = st.empty()
            with waiting.pop(0):
                found[name] = self._widget(parameter, value, self._widget_key(f"{key}-{name}"))
            self._places[field_path] = (parameter.title, below)
        return found

    def choose(
        self, options: Mapping[str, type[Method]], title: str, values: dict[str, Any], path: str, key: str
    ) -> type[Method]:
        names = sorted(options, key=lambda name: options[name].title.casefold())
        name = st.selectbox(
            title,
            names,
            names.index(values["name"]) if values.get("name") in names else 0,
            format_func=lambda name: options[name].title,
            key=self._widget_key(f"{key}-name"),
            persist_state="session",
        )
        self.place_for_errors(path, title)
        return options[name]

    def offer(self, label: str, name: str, key: str) -> None:
        """A button that picks a method in the `choose` of this key."""
        st.button(label, on_click=st.session_state.update, args=({self._widget_key(f"{key}-name"): name},))

    def several(self, title: str, options: Sequence[str], chosen: Sequence[str], path: str, key: str) -> list[str]:
        found = st.multiselect(title, options, chosen, key=self._widget_key(key), persist_state="session")
        self.place_for_errors(path, title)
        return found

    def settings_of(
        self, method: type[Method], names: Sequence[str], values: dict[str, Any], path: str, key: str
    ) -> dict[str, Any]:
        """Some of a method's fields. `values` apply only if they were written for this method."""
        own = values if values.get("name") == method.name else {}
        return {"name": method.name} | self.fields(method, names, own, path, f"{key}-{method.name}")

    def method(self, base: type[Method], title: str, values: dict[str, Any], path: str, key: str) -> dict[str, Any]:
        """A choice of method, a sentence on it, and all its fields."""
        chosen = self.choose(base.nestable(), title, values, path, key)
        st.caption(literal(chosen.paragraphs()[0]))
        return self.settings_of(chosen, chosen.own_fields(), values, path, key)

    def entries(
        self,
        initial: list[dict[str, Any]],
        noun: str,
        key: str,
        draw: Callable[[int, dict[str, Any], str], dict[str, Any]],
        new: dict[str, Any],
    ) -> list[dict[str, Any]]:
        """A list that can grow and shrink. `draw` gets an entry's place, first values and lasting key."""
        state = st.session_state.setdefault(
            self._widget_key(f"{key}-entries"), {"rows": dict(enumerate(initial)), "next": len(initial)}
        )

        def add() -> None:
            state["rows"][state["next"]] = new
            state["next"] += 1

        found = []
        for index, (number, values) in enumerate(state["rows"].items()):
            with st.container(border=True, key=self._widget_key(f"{key}-{number}")):
                found.append(draw(index, values, f"{key}-{number}"))
                remove_key = self._widget_key(f"{key}-{number}-remove")
                remove = partial(state["rows"].pop, number, None)
                st.button("Remove", remove_key, on_click=remove, type="tertiary", icon=":material/close:")
        st.button(f"Add {noun}", self._widget_key(f"{key}-add"), on_click=add, icon=":material/add:")
        return found

    def _nested(self, parameter: Parameter, value: Any, path: str, key: str) -> Any:
        if not parameter.is_list:
            return self.method(parameter.type, parameter.title, value or {}, path, key)

        def draw(index: int, values: dict[str, Any], entry_key: str) -> dict[str, Any]:
            return self.method(parameter.type, f"Step {index + 1}", values, f"{path}.{index}", entry_key)

        found = self.entries(value or [], "a step", key, draw, {})
        self.place_for_errors(path, parameter.title)
        return found

    def _widget(self, parameter: Parameter, value: Any, key: str) -> Any:
        help = literal(parameter.description) or None
        common: dict[str, Any] = {"key": key, "help": help, "persist_state": "session"}
        title = literal(parameter.title)
        kind = parameter.type
        if kind is bool:
            return st.toggle(title, value, **common)
        if kind is None:
            index = parameter.choices.index(value)
            return st.selectbox(title, parameter.choices, index, format_func=_choice_label, **common)
        if kind is str:
            typed = st.text_input(title, _as_text(value), **common)
            return typed or (None if parameter.is_optional else "")
        if parameter.is_list or parameter.choices or (kind is int and abs(value or 0) > LARGEST_BROWSER_INTEGER):
            typed = st.text_input(title, _as_text(value), **common).strip()
            if parameter.is_list:
                return [_number(part, kind) for part in typed.replace(",", " ").split()]
            return _number(typed, kind) if typed else parameter.default
        # Only a box that starts empty can be emptied again, so an optional one gets its value by another way.
        if parameter.is_optional and value is not None:
            st.session_state.setdefault(key, kind(value))
        start = None if parameter.is_optional or value is None else kind(value)
        if kind is int:
            return st.number_input(title, value=start, step=1, placeholder="Automatic", **common)
        step = 10 ** int(f"{parameter.default or 0.1:e}".split("e")[1])
        return st.number_input(title, value=start, step=float(step), format="%g", placeholder="Automatic", **common)


def _choice_label(choice: str) -> str:
    return formatting.capital(vocabulary.label(choice))


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)


def _number(typed: str, kind: type) -> Any:
    with suppress(ValueError):
        return kind(typed)
    return typed
