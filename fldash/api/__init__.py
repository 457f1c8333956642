"""The Python calls that store what they compute: the command line's `run`, `sweep` and `audit`."""
