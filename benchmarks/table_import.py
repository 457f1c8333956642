"""Time and memory of importing a large table, beside a checkout of the first release.

Each import has a process of its own, and the two take turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.tables import markdown, publish
from tests.data.samples import clinics

ROOT = Path(__file__).parents[1]
STYLES = {"Commas": {}, "Semicolons and decimal commas": {"sep": ";", "decimal": ","}}
# The whole command, saving included. A small table first loads the libraries, which is not timed.
MEASURE = """
import json, sys, time
from pathlib import Path
from fldash.cli import app

def add(path):
    app(["data", "add", path, "--label", "outcome", "--site", "site", "--replace"], standalone_mode=False)

add(sys.argv[1])
started = time.process_time()
add(sys.argv[2])
seconds = time.process_time() - started
peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
print(json.dumps([seconds, int(peak.split()[1]) / 1000]))
"""


def write(path: Path, rows: int, **style: str) -> None:
    rng = np.random.default_rng(0)
    table = clinics(rows).assign(**{f"reading {at}": rng.normal(size=rows).round(4) for at in range(14)})
    table.to_csv(path, index=False, **style)


def measure(checkout: Path, small: Path, large: Path, home: Path) -> list[float]:
    """Processor seconds, and the process's peak memory in MB."""
    settings = {"PYTHONPATH": str(checkout), "FLDASH_HOME": str(home)}
    command = [sys.executable, "-P", "-c", MEASURE, small, large]
    done = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def check_same_arrays(first: Path, second: Path) -> None:
    from safetensors.numpy import load_file

    np.testing.assert_equal(*(load_file(home / "imported" / "large.safetensors") for home in (first, second)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="A checkout of commit 9292652.")
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--no-publish", action="store_true", help="Only print the table.")
    options = parser.parse_args()
    if not (options.release / "fldash" / "cli").is_dir():
        parser.error(f"{options.release} is no checkout of fldash.")
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, large = folder / "small.csv", folder / "large.csv"
        checkouts = {folder / "release": options.release.resolve(), folder / "now": ROOT}
        for title, style in STYLES.items():
            write(small, 240, **style)
            write(large, options.rows, **style)
            turns = [
                [measure(code, small, large, home) for home, code in checkouts.items()] for _ in range(options.turns)
            ]
            check_same_arrays(*checkouts)
            (old_time, old_memory), (time, memory) = np.median(turns, axis=0)
            ratio = statistics.median(old[0] / new[0] for old, new in turns)
            file = f"{title}: {options.rows:,} rows, {large.stat().st_size / 1e6:.0f} MB"
            rows.append(
                [
                    file,
                    f"{time:.1f} s",
                    f"{old_time:.1f} s",
                    f"{ratio:.1f}x",
                    f"{memory:,.0f} MB",
                    f"{old_memory:,.0f} MB",
                ]
            )
    table = markdown(["File", "Time", "First release", "Ratio", "Peak memory", "First release"], rows)
    if options.no_publish:
        print(table)
    else:
        publish("performance.md", "import", table)


if __name__ == "__main__":
    main()
