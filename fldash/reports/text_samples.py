"""A user's text as HTML, with what a trigger added to it picked out."""

import html
from difflib import SequenceMatcher

MOST_LETTERS = 180
"""Letters that are shown of each stretch of a long text."""


def shortened(text: str, most: int = MOST_LETTERS) -> str:
    """On one line, and without its middle if it is long."""
    text = " ".join(text.split())
    if len(text) <= most:
        return text
    start, end = text[: most // 2], text[-most // 2 :]
    return f"{start.rsplit(' ', 1)[0]} … {end.split(' ', 1)[-1]}"


def sample_html(text: str, marked: str | None = None) -> str:
    """With `marked`, that is shown, and its words that `text` lacks stand out."""
    words, shown = text.split(), (text if marked is None else marked).split()
    parts = []
    for change, _, _, start, end in SequenceMatcher(None, words, shown, autojunk=False).get_opcodes():
        if stretch := html.escape(shortened(" ".join(shown[start:end]))):
            parts.append(stretch if change == "equal" else f"<mark>{stretch}</mark>")
    return f'<span class="fl-sample" dir="auto">{" ".join(parts)}</span>'
