"""Starting workers: detached processes, at most one for each core, that outlive whatever started them."""

import hashlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from fldash.core import limits, machine
from fldash.core.access import is_read_only
from fldash.core.errors import InputError
from fldash.runs.liveness import is_held
from fldash.runs.store import RunStore
from storage import ACTIVE, runs

STANDBY_WORKERS = 3
"""A run and its two controls."""
START_SECONDS = 5.0
LOG_BYTES = 1_000_000
OWN_HIDDEN_CONSOLE = 0x08000000 | 0x00000200
"""Windows' CREATE_NO_WINDOW and CREATE_NEW_PROCESS_GROUP: neither Ctrl-C nor closing the terminal reaches it."""


class _Started(NamedTuple):
    time: float
    folder: Path
    process: subprocess.Popen[bytes]


_started: list[_Started] = []
_singles: dict[Path, subprocess.Popen[bytes]] = {}
_starting = threading.Lock()


def capacity() -> int:
    if chosen := os.environ.get("FLDASH_WORKERS"):
        if not chosen.isdecimal() or not 0 < int(chosen) <= limits.THREADS:
            raise InputError(f"FLDASH_WORKERS must be a whole number from 1 to {limits.THREADS}; it is '{chosen}'.")
        return int(chosen)
    # Even idle workers take memory, and half of it is left for their runs.
    return max(1, min(machine.cores(), int(machine.memory_bytes() / (2 * machine.WORKER_BYTES))))


def slot_path(folder: Path, slot: int) -> Path:
    return folder / "locks" / f"worker-{slot}.lock"


def ensure_workers(store: RunStore, *, standby: bool = False) -> None:
    """Start as many workers as the queue can use. With `standby`, have some ready before anything is queued."""
    with store.database.read() as connection:
        wanted = runs.count(connection, ACTIVE) if runs.count(connection, ["queued"]) else 0
        clusters = runs.waiting_clusters(connection)
    for address in clusters:
        ensure_process(store.folder, dispatcher_path(store.folder, address), "fldash.runs.workers.cluster", address)
    wanted = min(max(wanted, STANDBY_WORKERS if standby and not is_read_only() else 0), capacity())
    if not wanted:
        return
    with _starting:
        now = time.monotonic()
        # A worker takes a moment to lock its slot. One that died at once still counts for a while, so that a broken
        # installation is not started again at every refresh.
        recent = [worker for worker in _started if now - worker.time < START_SECONDS and worker.process.poll() != 0]
        _started[:] = [worker for worker in _started if worker.process.poll() is None or worker in recent]
        starting = sum(worker.folder == store.folder for worker in recent)
        held = sum(is_held(slot_path(store.folder, slot)) for slot in range(capacity()))
        for _ in range(wanted - max(held, starting)):
            _started.append(_Started(now, store.folder, _spawn(store.folder, "fldash.runs.workers.worker")))


def dispatcher_path(folder: Path, address: str) -> Path:
    return folder / "locks" / f"cluster-{hashlib.sha256(address.encode()).hexdigest()[:16]}.lock"


def ensure_process(folder: Path, lock: Path, *command: str) -> None:
    """Start a module that holds `lock` while it lives, unless it is running or starting already."""
    with _starting:
        if not (lock in _singles and _singles[lock].poll() is None) and not is_held(lock):
            _singles[lock] = _spawn(folder, *command)


def _mark(process: psutil.Process) -> str:
    """With its time of birth, since a process id is given out again."""
    return f"{process.pid} {process.create_time():.0f}"


def is_starter_alive() -> bool:
    """`os.getppid` cannot tell: on Windows it never changes, and a launcher stands between the two."""
    mark = os.environ.get("FLDASH_PARENT", "")
    try:
        starter = psutil.Process(int(mark.partition(" ")[0]))
        return _mark(starter) == mark and starter.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, ValueError):
        return False


def _spawn(folder: Path, *command: str) -> subprocess.Popen[bytes]:
    environment = os.environ | {"FLDASH_HOME": str(folder), "FLDASH_PARENT": _mark(psutil.Process())}
    root = Path(__file__).parents[3]
    if (root / "app.py").exists():  # a checkout, which may not be installed
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
    log = folder / "worker.log"
    with log.open("wb" if log.exists() and log.stat().st_size > LOG_BYTES else "ab") as output:
        # -P: a folder named `storage` in the user's working directory must not shadow ours.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", *command],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=not machine.IS_WINDOWS,
            creationflags=OWN_HIDDEN_CONSOLE if machine.IS_WINDOWS else 0,
        )
