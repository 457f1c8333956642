"""The data sets that an experiment can name."""
