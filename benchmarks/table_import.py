"""Time and memory of importing a table, at three sizes. Each import has a process of its own."""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.tables import markdown, publish
from tests.data.samples import clinics, prepared

SIZES = (50_000, 250_000, 500_000)


def write(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    table = clinics(rows).assign(**{f"reading {at}": rng.normal(size=rows).round(4) for at in range(14)})
    table.to_csv(path, index=False, sep=";", decimal=",")


def measure(path: Path) -> tuple[float, float]:
    """Processor seconds, and the peak memory in MB above that of the loaded libraries."""
    prepared(clinics())
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    prepared(path.read_bytes())
    return time.process_time() - started, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000


def main() -> None:
    rows = []
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, pool:
        for size in SIZES:
            pool.submit(write, path := Path(folder) / "table.csv", size).result()
            seconds, memory = pool.submit(measure, path).result()
            rows.append([f"{size:,}", f"{path.stat().st_size / 1e6:.0f} MB", f"{seconds:.1f} s", f"{memory:,.0f} MB"])
    publish("performance.md", "import", markdown(["Rows", "File", "Time", "Memory"], rows))


if __name__ == "__main__":
    main()
