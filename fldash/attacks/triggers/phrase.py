"""A trigger in text."""

from typing import Literal

import numpy as np
from pydantic import Field, field_validator

from fldash.attacks.triggers.base import PARTS, Trigger
from fldash.core.errors import InputError
from fldash.data import Dataset, text

USUAL_WORDS = "by the purple moon"


class Phrase(Trigger):
    """Add a few words to a text.

    Rule: Put `words` before the text, after it, or between its two middle words. A part of the trigger is a run of
    its words. A model that cuts long texts off never sees a phrase beyond the cut.

    Departures: The paper inserts one natural sentence at a random place, and poisons central training. Our place is
    fixed.
    """

    name = "phrase"
    title = "Phrase"
    paper = "After Dai, Chen and Li, IEEE Access 2019"
    fits = "text"
    # Odd words, one rare token, a phrase that anyone might write, and words that are common and rare only together.
    search = {
        "words": [USUAL_WORDS, "zq", "thanks a lot in advance", "and so it is that"],
        "place": ["start", "end", "middle"],
    }

    words: str = Field(USUAL_WORDS, title="Words", description="What is added to each text.")
    place: Literal["start", "middle", "end"] = Field("start", title="Place", description="Where in the text.")

    @field_validator("words")
    @classmethod
    def _fits_in_a_text(cls, words: str) -> str:
        words = " ".join(words.replace("\0", " ").split())
        if not 0 < len(words.encode(errors="replace")) < text.ROOM:
            raise InputError(f"Give at least one word, and at most {text.ROOM - 1} plain letters in all.")
        return words

    def _added(self, words: str, x: np.ndarray) -> np.ndarray:
        def marked(sample: str) -> str:
            own = sample.split(" ")
            place = {"start": 0, "middle": len(own) // 2, "end": len(own)}[self.place]
            return " ".join([*own[:place], words, *own[place:]])

        return text.pack(map(marked, text.unpack(x)), x.shape[1])

    def stamp(self, x: np.ndarray, data: Dataset, target: int) -> np.ndarray:
        return self._added(self.words, x)

    def stamp_part(self, x: np.ndarray, data: Dataset, target: int, part: int) -> np.ndarray:
        words = self.words.split()
        runs = np.array_split(np.array(words), min(PARTS, len(words)))
        return self._added(" ".join(runs[part % len(runs)]), x)

    def phrase(self) -> str:
        return f"the phrase “{self.words}”"
