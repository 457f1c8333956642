"""Loading a downloaded model for a page, which is drawn again at every click."""

import os
import time
from importlib.util import find_spec

from fldash.core.access import is_read_only
from fldash.core.errors import InputError, Problem
from fldash.data import Dataset
from fldash.models import Model, Network

RETRY_SECONDS = 600
_failures: dict[tuple[str, object, str], tuple[float, list[Problem]]] = {}
"""By model, source and kind of data: when it could not be had, and why."""


def fitted(model: Model, data: Dataset) -> tuple[Dataset, Network]:
    """`model.fitted_to(data)`. But a visitor downloads nothing, and a hub that failed is not asked again at once."""
    if not model.is_downloaded:
        return model.fitted_to(data)
    source = getattr(model, "source", None)
    key = (model.name, source, data.kind)
    if key in _failures and time.monotonic() < _failures[key][0] + RETRY_SECONDS:
        raise InputError(*_failures[key][1])
    if is_read_only():
        _go_offline()
    try:
        return model.fitted_to(data)
    except InputError as error:
        # Without a cause it is about the settings. A folder is quick to look at, and may be mended at any time.
        if error.__cause__ is None or os.path.isdir(str(source)):  # noqa: PTH112  (Path raises for long names)
            raise
        visitors = [Problem("model.source", "The model is not on this machine, and visitors here cannot download it.")]
        _failures[key] = time.monotonic(), visitors if is_read_only() else error.problems
        raise InputError(*_failures[key][1]) from error


def is_remembered(error: InputError) -> bool:
    """Whether it holds a failure that only `forget_failures` or time will clear."""
    fields = {problem.field for _, problems in _failures.values() for problem in problems}
    return any(problem.field in fields for problem in error.problems)


def forget_failures() -> None:
    _failures.clear()


def _go_offline() -> None:
    """For good, since a dashboard is read-only for as long as it runs."""
    if find_spec("huggingface_hub"):
        from huggingface_hub import constants

        constants.HF_HUB_OFFLINE = True
