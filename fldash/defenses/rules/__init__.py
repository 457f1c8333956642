"""The built-in defenses and stages, one file for each family."""
