"""The head of the Arena and the Audit page: the title, the earlier studies to choose from, and a way to a new one."""

import streamlit as st

from fldash.core.access import is_read_only


def _go_to(key: str, study: int | str) -> None:
    st.query_params.from_dict({key: str(study)})


def picker(title: str, key: str, noun: str, names: dict[int, str], wanted: int | None, *, has_form: bool) -> int | None:
    """`key` names the study in the page's address. Returns the wanted one, if it exists."""
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title(title, anchor=False)
        st.session_state[key] = wanted if wanted in names else None
        if names:
            st.selectbox(
                noun.capitalize(),
                names,
                None,
                lambda study_id: f"{study_id} · {names[study_id]}",
                key=key,
                on_change=lambda: _go_to(key, st.session_state[key] or "new"),
                placeholder=f"Earlier {noun}s",
                label_visibility="collapsed",
                width=320,
            )
        if not (has_form or is_read_only()):
            st.button(f"New {noun}", icon=":material/add:", on_click=_go_to, args=(key, "new"))
    return st.session_state[key]
