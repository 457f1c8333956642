"""From an experiment to its rounds. Nothing here writes a file or knows the database."""
