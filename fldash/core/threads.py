"""Torch's number of threads belongs to the whole process, so whoever changes it puts it back."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def threads_kept() -> Iterator[None]:
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def one_thread() -> Iterator[None]:
    with threads_kept():
        torch.set_num_threads(1)
        yield
