"""A progress bar for a terminal, a log or a notebook."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import TqdmWarning

from fldash.studies.foreground import Progress

with warnings.catch_warnings():
    warnings.simplefilter("ignore", TqdmWarning)  # it asks for ipywidgets, and draws the bar as text without them
    from tqdm.auto import tqdm


@contextmanager
def progress_bar(is_shown: bool, unit: str) -> Iterator[Progress]:
    """It appears with the first report, so a result that is stored already shows none."""
    bar: Any = None

    def report(doing: str, done: int, total: int) -> None:
        nonlocal bar
        if bar is None:
            bar = tqdm(desc=doing, initial=done, total=total, unit=unit, unit_scale=unit == "B", miniters=0)
        elif done < bar.n:  # the next run or file
            bar.reset(total)
        bar.total = total
        bar.set_description_str(doing, refresh=False)
        bar.update(done - bar.n)

    try:
        yield report if is_shown else lambda *_: None
    finally:
        if bar is not None:
            bar.close()
