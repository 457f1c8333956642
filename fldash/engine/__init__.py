"""From an experiment to its rounds. Nothing here writes a file or knows the database."""

REVISION = 1
"""Raise it when shared code gives other numbers for the same experiment. No earlier result is reused after that."""
