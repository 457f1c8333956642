"""A small task on texts, imported as a user's would be."""

from dataclasses import replace

import numpy as np

from fldash.data import imported_files, text
from fldash.data.base import hold_out_test
from fldash.data.sources import imported

TOPICS = {
    "card": ["card", "pin", "wallet", "stolen"],
    "fee": ["fee", "charge", "cost", "price"],
    "transfer": ["transfer", "send", "payment", "arrive"],
}
FILLER = ["my", "is", "why", "how", "the", "a", "do", "i", "please", "today"]


def questions(count=300):
    rng, y = np.random.default_rng(0), np.arange(count) % len(TOPICS)
    topics = list(TOPICS.values())
    texts = [
        " ".join(rng.permutation([*rng.choice(topics[label], 2), *rng.choice(FILLER, rng.integers(1, 5))]))
        for label in y
    ]
    return replace(hold_out_test(text.pack(texts), y, list(TOPICS)), is_text=True)


def import_questions(name="questions"):
    data = questions()
    about = {
        "classes": data.class_names,
        "peak": 1.0,
        "columns": [],
        "sites": [],
        "shape": list(data.shape),
        "is_text": True,
    }
    arrays = {key: getattr(data, key) for key in ("train_x", "train_y", "test_x", "test_y")}
    imported.add(name, imported_files.Imported(about, arrays))
    return name
