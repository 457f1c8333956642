"""Results by site and by class as HTML, for the pages and the reports alike."""

import html

from fldash.reports.tables import table_html
from fldash.results.breakdown import CLASS_NOTE, CONTROL_NOTE, SITE_NOTE, Breakdown

NOTES = {"by_site": SITE_NOTE, "by_class": CLASS_NOTE}


def breakdown_html(breakdown: Breakdown) -> str:
    parts = [f'<p class="fl-bad">{html.escape(sentence)}</p>' for sentence in breakdown.sentences()]
    for name, table in breakdown.tables().items():
        parts += [table_html(table), f'<p class="fl-quiet">{NOTES[name]}</p>']
    return f'<div class="fl-stack">{"".join(parts)}<p class="fl-quiet">{CONTROL_NOTE}</p></div>'


def heading(breakdown: Breakdown) -> str:
    return "How does each class fare?" if breakdown.sites.empty else "How does each site and class fare?"
