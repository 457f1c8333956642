"""Keeping the New experiment form: in the session across pages, and in the address across a reload."""

import base64
import json
import zlib
from typing import NamedTuple

import streamlit as st

from fldash.core import limits
from fldash.ui import actions
from fldash.ui.draft_values import Values, completed, example

# `st.query_params` would add a step to the browser's history with every edit. The count makes each run's script new.
REPLACE_ADDRESS = """<script>/* {count} */ if (/\\/(new|methods)\\/?$/.test(location.pathname)) {{
const address = new URL(location); address.searchParams.set("draft", "{packed}");
history.replaceState(history.state, "", address); }}</script>"""


class Draft(NamedTuple):
    values: Values
    controls: bool = True
    tried: tuple[str, ...] = ()
    """The parts that were chosen on the Methods page, and so are the user's even where they equal the example."""


def pack(draft: Draft) -> str:
    text = json.dumps(draft, separators=(",", ":"), default=str)
    return base64.urlsafe_b64encode(zlib.compress(text.encode(), 9)).decode().rstrip("=")


def unpack(packed: str) -> Draft | None:
    """None if the address was cut short or changed."""
    try:
        compressed = base64.urlsafe_b64decode(packed + "==")
        text = zlib.decompressobj().decompress(compressed, limits.EXPERIMENT_FILE_MB * 2**20)
        match json.loads(text):
            case [dict(values), bool(controls), list(tried)]:
                return Draft(completed(values), controls, tuple(map(str, tried)))
    except (ValueError, zlib.error, RecursionError):
        pass
    return None


def exists() -> bool:
    return "draft" in st.session_state or "draft" in st.query_params


def current() -> Draft:
    """The form as it was left: in this session, else in the address, else the example."""
    state = st.session_state
    if "draft" not in state:
        replace(_from_address())
    number, draft = state.get("kept_draft", (None, Draft({})))
    if number != state.draft_number:  # a clone or a file has filled the form since
        draft = Draft(completed(state.draft), draft.controls)
        state.kept_draft = (state.draft_number, draft)
    return draft


def first_values() -> Values:
    """What the form's widgets start from. After that they hold their own values."""
    return completed(st.session_state.draft)


def replace(draft: Draft) -> None:
    actions.set_draft(draft.values)
    st.session_state.kept_draft = (st.session_state.draft_number, draft)


def keep(draft: Draft) -> None:
    state = st.session_state
    state.kept_draft = (state.draft_number, draft)
    state.draft_count = state.get("draft_count", 0) + 1
    with st.container(key="address"):
        st.html(REPLACE_ADDRESS.format(count=state.draft_count, packed=pack(draft)), unsafe_allow_javascript=True)


def _from_address() -> Draft:
    if "draft" not in st.query_params:
        return Draft(example())
    if draft := unpack(st.query_params["draft"]):
        return draft
    st.warning("The settings in this link cannot be read; it may have been cut short. The form starts afresh.")
    return Draft(example())
