"""The search of Home and Methods. It forgives case, accents, punctuation, the order of words and a slip of a key."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")

SHORTEST_MISSPELLING = 4
LIKENESS = 0.8


class Text(NamedTuple):
    """What an item can be found by. Matches in the heading are listed first."""

    heading: str
    body: str


def words_of(text: str) -> list[str]:
    """Runs of letters and runs of digits, in lower case and without accents."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    bare = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.findall(r"\d+|[^\W\d_]+", bare)


def search(query: str, items: Sequence[Item], text_of: Callable[[Item], Text]) -> list[Item]:
    """The items that match, the best first and otherwise in their order."""
    terms = words_of(query)
    texts = [text_of(item) for item in items]
    if not terms:
        return [item for item, text in zip(items, texts, strict=True) if query.strip() in " ".join(text)]
    headings = [words_of(text.heading) for text in texts]
    wholes = [words_of(" ".join(text)) for text in texts]

    found = [place for place, words in enumerate(headings) if _has_phrase(words, terms)]
    # "Run 7" means that run, and not also every run with 7 attackers.
    if not (found and terms[-1].isdecimal()):
        found += [place for place, words in enumerate(wholes) if _has_phrase(words, terms)]
        found += [place for place, words in enumerate(wholes) if all(_has_term(words, term) for term in terms)]
    if not found:
        found = [place for place, words in enumerate(wholes) if all(_has_likeness(words, term) for term in terms)]
        found.sort(key=lambda place: not all(_has_likeness(headings[place], term) for term in terms))
    return [items[place] for place in dict.fromkeys(found)]


def _has_phrase(words: list[str], terms: list[str]) -> bool:
    """From the start of a word on, wherever either of the two has its spaces."""
    phrase = "".join(terms)
    for start, word in enumerate(words):
        if word[0] != phrase[0]:
            continue
        rest = phrase
        for part in words[start : start + len(phrase)]:
            if part == rest or (part.startswith(rest) and not part.isdecimal()):
                return True
            if not rest.startswith(part):
                break
            rest = rest.removeprefix(part)
    return False


def _has_term(words: list[str], term: str) -> bool:
    if term.isdecimal():
        return term in words
    return any(term in word for word in words) or _has_phrase(words, [term])


def _has_likeness(words: list[str], term: str) -> bool:
    may_be_misspelled = len(term) >= SHORTEST_MISSPELLING and not term.isdecimal()
    return _has_term(words, term) or (may_be_misspelled and bool(get_close_matches(term, set(words), 1, LIKENESS)))
