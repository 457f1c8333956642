"""What this machine has to offer."""

import math
import os
import sys
from pathlib import Path

import psutil

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
WORKER_BYTES = 450e6
"""With its libraries loaded."""
IS_WINDOWS = sys.platform == "win32"


def memory_bytes() -> float:
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    return min(psutil.virtual_memory().total, math.inf if limit == "max" else int(limit))


def cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
