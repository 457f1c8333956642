"""Slow tests against real programs, all on loopback. `make integration` installs those and runs the tests."""
