"""A run's judgment and sentence as HTML, for the live page and the report alike."""

import html

from fldash.results.headline import Headline


def headline_html(headline: Headline) -> str:
    word, tone, sentence = headline
    badge = f'<b class="fl-badge">{word}</b>' if word else ""
    opens_with_word = not word or sentence.startswith(f"{word},")
    rest = sentence.removeprefix(word) if opens_with_word else f" {sentence}"
    return f'<p class="fl-{tone}">{badge}{html.escape(rest)}</p>'
