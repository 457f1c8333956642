"""Tables as HTML, for the pages and the report alike. Every cell is text."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def table_html(table: "pd.DataFrame") -> str:
    return f'<div class="fl-table">{table.to_html(index=False, border=0, escape=True, justify="left")}</div>'
