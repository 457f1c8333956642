"""A chart that keeps its zoom when its data changes, which `st.plotly_chart` does not."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import streamlit as st

from fldash.charts.style import Chart, draw_js
from fldash.ui.server import plotly_url

_MOUNT = """
export default function ({ data, parentElement, setTriggerValue }) {
  if (data) drawChart(parentElement.querySelector(".fl-chart"), data, (client) => setTriggerValue("client", client));
}
"""


@cache
def _component() -> Any:
    script = f'await import(location.origin + "{plotly_url()}");\n{draw_js()}\n{_MOUNT}'
    return st.components.v2.component("chart", html="<div class='fl-chart'></div>", js=script, isolate_styles=False)


def preload() -> None:
    """Have the browser load Plotly now, before workers take the cores."""
    _component()(key="preload", height=0)


def chart(content: Chart, key: str) -> int | None:
    """Draw it, and return the client that was just clicked, if any."""
    clicked = _component()(data=content.payload(), key=key, on_client_change=lambda: None).client
    return clicked if isinstance(clicked, int) else None


def chart_row(charts: dict[str, Chart | None], widths: Sequence[float] | None = None) -> int | None:
    """Side by side, leaving out those that are None."""
    shown = {key: content for key, content in charts.items() if content}
    columns = st.columns(widths or len(shown), gap="medium") if shown else []
    clicked = None
    for column, (key, content) in zip(columns, shown.items(), strict=True):
        with column:
            client = chart(content, key)
            clicked = clicked if client is None else client
    return clicked
