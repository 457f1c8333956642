"""Keeping the garbage collector away from the libraries. Only for fldash's own processes, never for a user's.

PyTorch and the rest make 300,000 objects that live for ever. Searching them takes a fifth of the time of loading them,
and 0.2 s in each full collection. Streamlit makes one after every refresh.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

MANY_MODULES = 100
_modules_spared = 0


def spare_libraries() -> None:
    """Leave all that is alive out of later collections, if much was imported since the last time."""
    global _modules_spared
    if len(sys.modules) > _modules_spared + MANY_MODULES:
        _modules_spared = len(sys.modules)
        gc.unfreeze()  # what was alive then may be garbage now
        gc.collect()
        gc.freeze()


@contextmanager
def loading_libraries() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
