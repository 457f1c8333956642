"""Methods: what can I choose from, and how does each work?"""

import streamlit as st

from fldash import catalog
from fldash.catalog import method_docs
from fldash.core.access import is_read_only
from fldash.core.method import Method
from fldash.ui import drafts, training_form, trying
from fldash.ui.search import Text, search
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
            wrap=True,
        )
        query = st.text_input("Search", placeholder="Search all", label_visibility="collapsed", width=260)
    if query.strip():
        found = search(query, catalog.methods(), _searched_text)
        st.caption(f"{len(found)} found")
    else:
        found = [method for method in catalog.methods() if method.kind == kind]
        st.caption(method_docs.KINDS[kind or "defense"][1])
    for column, method in in_columns(found, 2):
        with column.container(border=True, height="stretch", key=f"{method.kind}-{method.name}"):
            _card(method)
    if drafts.exists():
        drafts.keep(drafts.current())


def _searched_text(method: type[Method]) -> Text:
    return Text(f"{method.name} {method.title}", method_docs.describe(method))


def _card(method: type[Method]) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        plain(method.title, "name")
        is_tried = not is_read_only() and st.button(
            "Try it",
            key=f"try-{method.kind}-{method.name}",
            help="Put this into the form, beside what you have chosen there.",
        )
    if is_tried:
        _try(method)
    idea, _, details = method_docs.describe(method).partition("\n\n")
    st.markdown(idea)
    with st.expander(f"Rule, paper and settings of {literal(method.name)}"):
        st.markdown(details or "It has no settings.")


def _try(method: type[Method]) -> None:
    draft = drafts.current()
    if getattr(method, "by_site", False) and not trying.has_sites(draft):
        st.switch_page("pages/data.py")
    is_for_text = getattr(method, "fits", None) == "text"
    if is_for_text and not trying.imported_texts() and training_form.kind_of(draft.values["data"]) != "text":
        st.info("This needs text, and no built-in data set is. First import a table with a column of text.")
        st.page_link("pages/data.py", label="Import your data", icon=":material/upload:")
        return
    drafts.replace(trying.with_method(draft, method))
    st.switch_page("pages/new.py")
