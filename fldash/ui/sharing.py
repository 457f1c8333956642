"""Buttons that take results out of the dashboard. A file is made only when it is asked for."""

from collections.abc import Sequence

import streamlit as st

from fldash.reports import exports
from fldash.results import stored_attacks, stored_run
from fldash.runs import Run, open_store

FORMATS = {"csv": "CSV", "parquet": "Parquet", "toml": "TOML", "safetensors": "safetensors"}


def report_button(run_ids: Sequence[int]) -> None:
    def content() -> str:
        from fldash.reports.run_report import report

        return report(open_store(), run_ids)

    name = f"fldash-report-{'-'.join(map(str, run_ids[:5]))}.html"
    help = "One HTML file that opens offline."
    st.download_button("Report", content, name, "text/html", icon=":material/article:", help=help, on_click="ignore")


def share_menu(run: Run) -> None:
    with st.popover("Share", icon=":material/ios_share:"):
        with st.container(horizontal=True, vertical_alignment="center"):
            report_button([run.id])
            compared = ",".join(map(str, [run.id, *run.controls.values()]))
            st.page_link("pages/compare.py", label="Compare", query_params={"runs": compared})
            if stored_attacks.has_sticker(run) and run.status == "finished":
                st.page_link("pages/demo.py", label="Present as a demo", query_params={"run": str(run.id)})
        names = list(exports.files(stored_run.load_run(run.id)))
        for first in range(0, len(names), 2):
            for column, name in zip(st.columns(2), names[first : first + 2], strict=False):
                content, _, extension = name.partition(".")
                column.download_button(
                    f"{content.capitalize()} ({FORMATS[extension]})",
                    lambda name=name: exports.files(stored_run.load_run(run.id))[name](),  # type: ignore[misc]
                    f"run-{run.id}-{name}",
                    icon=":material/download:",
                    on_click="ignore",
                    width="stretch",
                )
