"""Methods: what can I choose from, and how does each work?"""

from typing import Any

import streamlit as st

from fldash import catalog
from fldash.catalog import method_docs
from fldash.core.access import is_read_only
from fldash.core.method import Method
from fldash.data import imported_files
from fldash.presets import FEATURED, preset_names, preset_values
from fldash.training import Training
from fldash.ui import actions
from fldash.ui.shell import in_columns, literal, plain, plugin_problems


def show() -> None:
    st.title("How does each method work?", anchor=False)
    plugin_problems()
    with st.container(horizontal=True, vertical_alignment="center"):
        kind = st.segmented_control(
            "Kind",
            list(method_docs.KINDS),
            default="defense",
            required=True,
            format_func=lambda kind: method_docs.KINDS[kind][0],
            label_visibility="collapsed",
        )
        search = st.text_input("Search", placeholder="Search all", label_visibility="collapsed", width=260).casefold()
    if search:
        found = [method for method in catalog.methods() if search in _searched_text(method)]
        st.caption(f"{len(found)} found")
    else:
        found = [method for method in catalog.methods() if method.kind == kind]
        st.caption(method_docs.KINDS[kind or "defense"][1])
    for column, method in in_columns(found, 2):
        with column.container(border=True, height="stretch", key=f"{method.kind}-{method.name}"):
            _card(method)


def _searched_text(method: type[Method]) -> str:
    return f"{method.name} {method.title} {method_docs.describe(method)}".casefold()


def _card(method: type[Method]) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        plain(method.title, "name")
        if not is_read_only() and st.button(
            "Try it", key=f"try-{method.kind}-{method.name}", help="Open the form with this chosen."
        ):
            actions.edit(_draft_with(method))
    idea, _, details = method_docs.describe(method).partition("\n\n")
    st.markdown(idea)
    with st.expander(f"Rule, paper and settings of {literal(method.name)}"):
        st.markdown(details or "It has no settings.")


def _draft_with(method: type[Method]) -> dict[str, Any]:
    draft: dict[str, Any] = preset_values(FEATURED[0]) | {"name": f"Trying {method.title}", "notes": ""}
    chosen = {"name": method.name}
    if method.kind == "attack":
        return draft | {"attacks": [chosen | {"clients": 4}]}
    if method.kind == "stage":
        return draft | {"defense": {"name": "stack", "stages": [chosen]}}
    if getattr(method, "by_site", False) or method.name in imported_files.paths():
        st.switch_page("pages/data.py")
    if method.kind == "partition":
        return draft | {"data": draft["data"] | {"partition": chosen}}
    if issubclass(method, Training) and method.sends_gradients:
        # A round is a single step, so the usual thirty would learn nothing.
        preset = method.name if method.name in preset_names() else "byrd_saga"
        values: dict[str, Any] = preset_values(preset) | {"name": draft["name"], "notes": ""}
        return {"defense": {"name": "fedavg"}} | values | {"training": values["training"] | chosen}
    if method.kind == "data":
        draft |= {"attacks": [{"name": "sign_flip", "clients": 4, "scale": 3}]}
    return draft | {method.kind: chosen}
