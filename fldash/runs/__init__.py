"""Stored runs: the queue, the workers and the checkpoints that join simulations to the database.

This module and `library` import no torch, so that reading runs stays quick.
"""

from fldash.runs.library import Library, open_library

__all__ = ["Library", "open_library"]
