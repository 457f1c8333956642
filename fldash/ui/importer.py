"""The form that imports a table, and shows what it would become before anything is saved."""

from typing import Any

import streamlit as st

from fldash.core import limits
from fldash.data import imported_files
from fldash.data.importing import reading, summary
from fldash.data.importing.preparing import Choices, prepare
from fldash.runs import open_store
from fldash.ui import actions
from fldash.ui.shell import literal, plain, table

MOST_ROWS_SHOWN = 200
MARKS = {None: "Find out", ".": "Point: 1,234.5", ",": "Comma: 1.234,5"}


def show() -> None:
    number = st.session_state.setdefault("imports", 0)
    file = st.file_uploader(
        "A table with one row for each case and a column to predict, or pictures as .npz. It stays on this server.",
        reading.EXTENSIONS,
        key=f"table-{number}",
        max_upload_size=limits.DATA_FILE_MB,
    )
    if file is None:
        st.session_state.pop("import", None)
        return
    main = st.container()
    more = st.expander("More about reading the file")
    with more.container(horizontal=True):
        decimal = st.selectbox("Decimal mark", list(MARKS), format_func=MARKS.__getitem__, placeholder=MARKS[None])
        encoding = st.text_input("Encoding", placeholder="Find out", help="Such as cp1252, if accents look wrong.")
        sheet = st.text_input("Sheet", placeholder="The largest")

    def remembered(what: str, key: object, make: Any) -> Any:
        """Only the latest is kept, since a table can be large."""
        kept = st.session_state.setdefault("import", {})
        if kept.get(what, [None])[0] != key:
            with st.spinner("Reading the file"):
                kept[what] = (key, make())
        return kept[what][1]

    source = (file.file_id, encoding, sheet)
    options = {"encoding": encoding or None, "sheet": sheet or None}
    read = remembered("table", source, lambda: reading.read(file.getvalue(), file.name, **options))
    names = list(read.cells.columns)
    with main:
        st.dataframe(read.cells.head(3), hide_index=True)
        label, threshold, site, ignore = st.columns(4)
        values: dict[str, Any] = {
            "label": label.selectbox("Label", names, None, placeholder="What to predict"),
            "threshold": threshold.number_input(
                "Threshold",
                value=None,
                format="%g",
                placeholder="None: each value is a class",
                help="Makes two classes of a number: up to this, and above it.",
            ),
            "site": site.selectbox("Site", names, None, placeholder="None", help="Each site becomes one client."),
            "ignore": ignore.multiselect("Ignore", names, placeholder="No column"),
        }
    with more.container(horizontal=True):
        values["categories"] = st.multiselect("Columns whose numbers are codes", names, placeholder="None")
        values["missing"] = st.multiselect(
            "Values that also mean missing", [], placeholder="Such as -999", accept_new_options=True
        )
    if values["label"] is None:
        st.info("Choose the label, and the site if there is one. You see the result before anything is saved.")
        return
    choices = Choices.parse(values | {"decimal": decimal})
    imported = remembered("result", (source, choices), lambda: prepare(read, choices))
    plain(summary.sentence(imported.about), "neutral")
    show_summary(imported.about)
    dependents = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = st.text_input("Name", imported_files.name_for(file.name), width=320).strip()
        replace = name in imported_files.paths() and st.checkbox("Replace the data set of this name")
        saved = st.button("Save the data set", type="primary", icon=":material/save:")
    if imported_files.differs(name, imported):
        with dependents:
            actions.warn(open_store().data_warnings(name))
    if saved:
        actions.save_data(name, imported, replace=replace)
        st.session_state.imports += 1
        st.rerun()


def show_summary(about: dict[str, Any]) -> None:
    for warning in about["warnings"]:
        st.warning(literal(warning), icon=":material/warning:")
    for note in about["notes"]:
        plain(note, "quiet")
    tables = {"By site": summary.by_site(about), "By column": summary.by_column(about)}
    shown = {name: rows for name, rows in tables.items() if len(rows)}
    for tab, rows in zip(st.tabs(list(shown)), shown.values(), strict=True):
        with tab:
            table(rows.head(MOST_ROWS_SHOWN))
            if len(rows) > MOST_ROWS_SHOWN:
                st.caption(f"The first {MOST_ROWS_SHOWN} of {len(rows):,}.")
