"""What every other package builds on: methods and their registry, random streams, errors, limits, the home folder."""
