"""Forms generated from the methods' schemas. They collect plain values, and leave all checking to the experiment."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from fldash.attacks import Disguise
from fldash.core import formatting
from fldash.core.errors import Problem
from fldash.core.method import Method, Settings
from fldash.core.parameters import Parameter, as_table, parameters_of, unused_fields
from fldash.results import vocabulary
from fldash.ui.draft_values import carried_over, is_default
from fldash.ui.shell import literal

LARGEST_BROWSER_INTEGER = 2**53 - 1


class Missing(Method):
    """Stands in for a method that a draft names and that is gone, so that no other is taken in silence."""

    @classmethod
    def named(cls, name: str) -> type[Method]:
        stand_in: Any = type("Missing", (cls,), {"__module__": __name__})
        # Named only now, or it would register itself.
        stand_in.name, stand_in.title = name, f"{name[:60]} (missing)"
        return stand_in

    @classmethod
    def paragraphs(cls) -> list[str]:
        return [""]


@dataclass
class _Slot:
    """One place for a method, and what the methods that stood there were given."""

    method: str
    first_values: dict[str, Any]
    swaps: int = 0
    given: dict[tuple[str, str], tuple[Parameter, Any]] = field(default_factory=dict)
    """By name and title, the latest last."""

    def swap_to(self, method: type[Method]) -> None:
        self.method = method.name
        self.first_values = carried_over(list(self.given.values()), method)
        self.swaps += 1

    def note(self, parameter: Parameter, value: Any) -> None:
        """A default that nobody touched suits its own method, and is not handed on."""
        key = (parameter.name, parameter.title)
        was_given = self.given.pop(key, None) is not None
        if was_given or not is_default(parameter, value):
            self.given[key] = (parameter, value)


class Form:
    """One drawing of a form. Each widget has a `path`, the dotted key that errors name, and a `key` that lasts."""

    def __init__(self, number: int | str) -> None:
        self._prefix = f"form{number}"
        self._places: dict[str, tuple[str, DeltaGenerator]] = {}
        self._sections: dict[str, set[str]] = {}
        """The paths in each folded section."""
        self._entry_titles: dict[str, str] = {}

    def _widget_key(self, key: str) -> str:
        return f"{self._prefix}-{key}"

    def place_for_errors(self, path: str, title: str) -> None:
        self._places[path] = (title, st.empty())

    @contextmanager
    def section(self, title: str, key: str, *, is_open: bool = False) -> Iterator[None]:
        """A folded section, which `show` opens if it holds a problem."""
        key = self._widget_key(f"{key}-section")
        if st.session_state.pop(f"{key}-must-open", False):
            st.session_state[key] = True
        else:
            st.session_state.setdefault(key, is_open or bool(st.session_state.get(f"{key}-problems")))
        outside = set(self._places)
        with st.expander(title, key=key, on_change="rerun"):
            yield
        self._sections[key] = self._places.keys() - outside

    def show(self, problems: Iterable[Problem]) -> list[str]:
        """Put each problem beside its field, and return them all with the field's title in front."""
        messages: dict[str, list[str]] = defaultdict(list)
        for path, message in problems:
            while path and path not in self._places:
                path = path.rpartition(".")[0]
            messages[path].append(message)
        self._open_sections(messages)
        lines = []
        for path, (title, place) in self._places.items():
            if path in messages:
                place.error(literal("\n".join(messages[path])))
                entries = [entry for start, entry in self._entry_titles.items() if path.startswith(f"{start}.")]
                lines += [f"{', '.join([*entries, title])}: {message}" for message in messages[path]]
        return lines + messages[""]

    def _open_sections(self, messages: Mapping[str, list[str]]) -> None:
        """Once for each new problem, so that a section can be folded again."""
        state = st.session_state
        must_redraw = False
        for key, paths in self._sections.items():
            held = {(path, message) for path in paths for message in messages.get(path, ())}
            if held - state.get(f"{key}-problems", set()) and not state[key]:
                state[f"{key}-must-open"] = must_redraw = True
            state[f"{key}-problems"] = held
        if must_redraw:
            st.rerun()

    def name_entry(self, path: str, title: str) -> None:
        """Such as "Attack 2", to tell its problems from those of other entries."""
        self._entry_titles[path] = title

    def fields(
        self, settings: type[Settings], names: Sequence[str], values: dict[str, Any], path: str, key: str
    ) -> dict[str, Any]:
        """Widgets for these fields, two to a line."""
        parameters = parameters_of(settings)
        found: dict[str, Any] = {}
        waiting: list[DeltaGenerator] = []
        for name in names:
            parameter = parameters[name]
            if name in unused_fields(settings, values | found):
                found[name] = parameter.default
                continue
            field_path = f"{path}.{name}".lstrip(".")
            value = values.get(name, parameter.default)
            if parameter.is_method:
                found[name] = self._nested(parameter, value, field_path, f"{key}-{name}")
                waiting = []
                continue
            if not waiting:
                waiting = list(st.columns(min(2, len(names))))
            with waiting.pop(0):
                found[name] = self._widget(parameter, value, self._widget_key(f"{key}-{name}"))
                self.place_for_errors(field_path, parameter.title)
        return found

    def choose(
        self, options: Mapping[str, type[Method]], title: str, values: dict[str, Any], path: str, key: str
    ) -> type[Method]:
        """The chosen method, which is a `Missing` if the draft names one that is not among the options."""
        chosen_key = self._widget_key(f"{key}-chosen")
        # The method may go while the form is open, and the box would then fall back to its first option.
        before = st.session_state.get(chosen_key, values.get("name"))
        if before is not None and before not in options:
            options = {**options, before: Missing.named(before)}
        names = sorted(options, key=lambda name: options[name].title.casefold())
        name = st.selectbox(
            title,
            names,
            0 if before is None else names.index(before),
            format_func=lambda name: options[name].title,
            key=self._widget_key(f"{key}-name"),
            persist_state="session",
        )
        st.session_state[chosen_key] = name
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
        """Some of a method's fields. When another method is chosen, it takes over the settings that it shares."""
        own = values if values.get("name") == method.name else {}
        if issubclass(method, Missing):
            return own | {"name": method.name}
        slot: _Slot = st.session_state.setdefault(self._widget_key(f"{key}-slot"), _Slot(method.name, own))
        if slot.method != method.name:
            slot.swap_to(method)
        found = self.fields(method, names, slot.first_values, path, f"{key}-{method.name}-{slot.swaps}")
        for name, value in found.items():
            slot.note(parameters_of(method)[name], value)
        return {"name": method.name} | found

    def method(self, base: type[Method], title: str, values: dict[str, Any], path: str, key: str) -> dict[str, Any]:
        """A choice of method, a sentence on it, and all its fields."""
        chosen = self.choose_kind(base, title, values, path, key)
        return self.settings_of(chosen, chosen.own_fields(), values, path, key)

    def choose_kind(self, base: type[Method], title: str, values: dict[str, Any], path: str, key: str) -> type[Method]:
        """A choice among the methods of one kind, and a sentence on it."""
        drafted = {name: method for name, method in base.registered().items() if name == values.get("name")}
        chosen = self.choose(base.nestable() | drafted, title, values, path, key)
        st.caption(literal(chosen.paragraphs()[0]))
        return chosen

    def entries(
        self,
        initial: list[dict[str, Any]],
        noun: str,
        key: str,
        draw: Callable[[int, dict[str, Any], str], dict[str, Any]],
        new: dict[str, Any],
        *,
        is_ordered: bool = False,
    ) -> list[dict[str, Any]]:
        """A list that can grow and shrink. `draw` gets an entry's place, first values and lasting key."""
        state = st.session_state.setdefault(
            self._widget_key(f"{key}-entries"), {"rows": dict(enumerate(initial)), "next": len(initial)}
        )

        def add() -> None:
            state["rows"][state["next"]] = new
            state["next"] += 1

        def move_up(number: int) -> None:
            order = list(state["rows"])
            if number in order[1:]:
                place = order.index(number)
                order.insert(place - 1, order.pop(place))
                state["rows"] = {other: state["rows"][other] for other in order}

        def remove(number: int) -> None:
            state["rows"].pop(number, None)

        found = []
        for index, (number, values) in enumerate(state["rows"].items()):
            with st.container(border=True, key=self._widget_key(f"{key}-{number}")):
                found.append(draw(index, values, f"{key}-{number}"))
                own_key = self._widget_key(f"{key}-{number}")
                button = partial(st.container(horizontal=True).button, args=(number,), type="tertiary")
                button("Remove", f"{own_key}-remove", on_click=remove, icon=":material/close:")
                if is_ordered and index:
                    button("Move up", f"{own_key}-up", on_click=move_up, icon=":material/arrow_upward:")
        st.button(f"Add {noun}", self._widget_key(f"{key}-add"), on_click=add, icon=":material/add:")
        return found

    def _nested(self, parameter: Parameter, value: Any, path: str, key: str) -> Any:
        if not parameter.is_list:
            return self.method(parameter.type, parameter.title, as_table(value or {}), path, key)
        noun = "disguise" if issubclass(parameter.type, Disguise) else "step"

        def draw(index: int, values: dict[str, Any], entry_key: str) -> dict[str, Any]:
            title = f"{noun.capitalize()} {index + 1}"
            self.name_entry(f"{path}.{index}", title)
            return self.method(parameter.type, title, values, f"{path}.{index}", entry_key)

        found = self.entries(value or [], f"a {noun}", key, draw, {}, is_ordered=True)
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
            hint = f"Numbers, or {' or '.join(parameter.choices)}" if parameter.is_list and parameter.choices else None
            typed = st.text_input(title, _as_text(value), placeholder=hint, **common).strip()
            if (word := typed.strip('"“”').lower()) in parameter.choices:
                return word
            if parameter.is_list and typed not in parameter.choices:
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
