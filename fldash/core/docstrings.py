"""A method's docstring: plain paragraphs for everyone, then labeled ones for those who look the method up."""

import re
from inspect import cleandoc

RULE, DEPARTURES = "Rule:", "Departures:"


def _paragraphs(docstring: str) -> list[str]:
    return cleandoc(docstring).split("\n\n")


def _unwrapped(text: str) -> str:
    return " ".join(text.split())


def plain(docstring: str) -> list[str]:
    """The first paragraph, and the later ones that have no label."""
    first, *later = _paragraphs(docstring)
    unlabeled = [paragraph for paragraph in later if not paragraph.startswith((RULE, DEPARTURES))]
    return [_unwrapped(paragraph) for paragraph in (first, *unlabeled)]


def labeled(docstring: str, label: str) -> list[str]:
    """The words after the label, and then each numbered step. Empty if no paragraph has that label."""
    for paragraph in _paragraphs(docstring)[1:]:
        if paragraph.startswith(label):
            parts = re.split(r"\n(?=\d+\. )", paragraph.removeprefix(label))
            return [_unwrapped(part) for part in parts]
    return []
