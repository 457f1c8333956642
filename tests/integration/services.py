"""Starting other programs for a test, and ending them with all that they started."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import psutil

from tests.helpers import wait_for

LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 300
"""Only a failing test waits this long."""


def free_ports(count):
    """All held at once, so that no two are the same."""
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def service(command, folder, environment=None):
    """What it prints goes to pytest, which shows it if the test fails."""
    process = subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, stdin=subprocess.DEVNULL)
    family = [psutil.Process(process.pid)]
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            family += family[0].children(recursive=True)
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        process.wait()


def await_port(process, port, host=LOOPBACK):
    def is_listening():
        assert process.poll() is None, f"{process.args} ended"
        with socket.socket() as probe:
            return probe.connect_ex((host, port)) == 0

    wait_for(is_listening, PATIENCE_SECONDS)
