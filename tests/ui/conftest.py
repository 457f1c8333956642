import pytest

from fldash.runs.workers import pool


@pytest.fixture(autouse=True)
def spawned(monkeypatch):
    """The processes that pages ask for. None is really started."""
    commands = []

    class Ended:
        def poll(self):
            return 0

    def spawn(folder, *command):
        commands.append(command)
        return Ended()

    monkeypatch.setattr(pool, "_spawn", spawn)
    return commands
