"""Today's code beside a checkout of the first release (commit 9292652), in turns. It needs Fashion-MNIST."""

import argparse
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import tomli_w

from benchmarks.tables import markdown, publish, published_rows
from fldash.core.home import home
from fldash.presets import preset_values
from fldash.results.judgment import SERIOUS_HARM

HERE = Path(__file__).parents[1]
LARGE_CNN = {"name": "cnn", "channels": [20, 50], "hidden": 500}
LATE_ATTACKS = ("sign_flip", "additive_noise", "alie", "min_max", "label_flip", "backdoor", "dba", "neurotoxin")
DRIFT = 0.05
"""Rounding grows in the CNN's training: PyTorch's own two layouts are 0.7% apart in loss by round 3."""
Line = tuple[str, float, float]
"""The work, the seconds that it is held against, and today's."""


@contextmanager
def fresh_home(checkout: Path) -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        (home() / "datasets").mkdir(parents=True, exist_ok=True)
        (Path(folder) / "datasets").symlink_to(home() / "datasets")
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "FLDASH_FULL_PRIORITY": "1"}
        yield os.environ | threads | {"PYTHONPATH": str(checkout), "FLDASH_HOME": folder}


def in_turns(release: Path, turns: int, *work: Any) -> list[float]:
    """Median processor seconds, after one turn to warm up. Both must give the same result."""
    with ExitStack() as stack:
        command = [sys.executable, "-P", HERE / "benchmarks" / "timed_work.py", json.dumps(work)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environments = [stack.enter_context(fresh_home(checkout)) for checkout in (release, HERE)]
        sides = [stack.enter_context(subprocess.Popen(command, env=own, **pipes)) for own in environments]
        seconds = []
        for _ in range(turns + 1):
            answers = []
            for side in sides:
                print(file=side.stdin, flush=True)
                answers.append([float(value) for value in side.stdout.readline().split()])
            assert math.isclose(answers[0][1], answers[1][1], rel_tol=DRIFT if seconds else 1e-3), answers
            seconds.append([answer[0] for answer in answers])
    return [statistics.median(own) for own in zip(*seconds[1:], strict=True)]


def rounds(release: Path) -> Iterator[Line]:
    yield "A stored round of `speed_round`", *in_turns(release, 25, "stored_round", {})
    yield "The same with `cnn`", *in_turns(release, 3, "stored_round", {"model": "cnn"})
    yield "The same with ByzFL's CNN", *in_turns(release, 2, "stored_round", {"model": LARGE_CNN})


def rules(release: Path) -> Iterator[Line]:
    for rows in (20, 40):
        for name in ("median", "trimmed_mean"):
            yield f"`{name}`, {rows} x 100,000", *in_turns(release, 41, "rule", name, rows)


def _swept(checkout: Path, values: dict[str, Any]) -> tuple[float, pd.DataFrame]:
    """Processor seconds of `fldash sweep` and its one worker, from an empty home folder."""
    with fresh_home(checkout) as environment:
        file = Path(environment["FLDASH_HOME"]) / "sweep.toml"
        file.write_text(tomli_w.dumps(values))
        before, workers = resource.getrusage(resource.RUSAGE_CHILDREN), {}
        command = [sys.executable, "-P", "-m", "fldash", "sweep", file, "--workers", "1", "--json"]
        with (
            tempfile.TemporaryFile() as output,
            subprocess.Popen(command, env=environment, stdout=output, stderr=subprocess.DEVNULL) as sweep,
        ):
            while sweep.poll() is None:
                for worker in psutil.Process(sweep.pid).children():
                    workers[worker.pid] = sum(worker.cpu_times()[:2])
                time.sleep(0.2)
            output.seek(0)
            runs = pd.DataFrame(json.load(output)["tables"]["runs"])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime + sum(workers.values()), runs


def late_attacks(_: Path) -> Iterator[Line]:
    def seconds(start: int) -> float:
        attacks = [[{"name": name, "clients": 8, "start": start}] for name in LATE_ATTACKS]
        return _swept(HERE, preset_values("speed_round") | {"sweep": {"attacks": attacks}})[0]

    yield "Eight attacks from round 25 of 30, against the same from round 1", seconds(1), seconds(25)


def _published_gauntlet() -> pd.DataFrame:
    """[scenarios, defenses]: the full grid's mean harm."""
    rows = published_rows("results.md", "gauntlet_harm")
    return pd.DataFrame([[float(cell.split()[0].replace("−", "-")) / 100 for cell in row[1:]] for row in rows])


def full_gauntlet_seconds(release: Path) -> float:
    """Estimated from one cell of each scenario, with the defenses taking turns, and one attack-free control."""
    values = preset_values("gauntlet")
    grid = values.pop("sweep")
    cells = [values | {"attacks": mix, "defense": rule} for mix, rule in zip(grid["attacks"], cycle(grid["defense"]))]
    control = values | {"attacks": grid["attacks"][-2], "attack_free": True}
    lines = "\n".join(map(json.dumps, [values | {"rounds": 1}, *cells, control]))
    with fresh_home(release) as environment:
        command = [sys.executable, "-P", HERE / "benchmarks" / "timed_work.py", '["stored_runs"]']
        ended = subprocess.run(command, input=lines, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    _, *of_cells, of_control = map(float, ended.stdout.split())
    return len(grid["seed"]) * (len(grid["defense"]) * sum(of_cells) + (len(cells) - 1) * of_control)


def gauntlet(release: Path) -> Iterator[Line]:
    values = preset_values("gauntlet")
    ours, runs = _swept(HERE, values | {"contest": {"race": True}})
    harm = runs.pivot_table("harm", "scenario", "defense", sort=False)
    full = _published_gauntlet().set_axis(harm.index).set_axis(harm.columns, axis=1)
    differing = ((harm > SERIOUS_HARM) != (full > SERIOUS_HARM)).stack().loc[lambda is_other: is_other].index
    print(f"{len(runs)} cells in {ours:.0f} s. Winner: {harm.max().idxmin()}; of the full grid: {full.max().idxmin()}.")
    print(
        "Broken in one and not the other:", [(*cell, harm.loc[cell], full.loc[cell]) for cell in differing], flush=True
    )
    yield "The gauntlet as a race, against an estimate of the full grid", full_gauntlet_seconds(release), ours


def first_chart(release: Path) -> Iterator[Line]:
    from benchmarks.first_click import seconds_to_first_chart

    for reading in (0, 5, 12):
        turns = [[seconds_to_first_chart(checkout, reading) for checkout in (release, HERE)] for _ in range(2)]
        yield (
            f"Click to first chart, after {reading} s on a new server's page",
            *map(statistics.median, zip(*turns, strict=True)),
        )


def _shown(seconds: float) -> str:
    return (
        f"{1000 * seconds:.3g} ms"
        if seconds < 1
        else f"{seconds:.1f} s"
        if seconds < 300
        else f"{seconds / 60:.0f} min"
    )


def main() -> None:
    parts = {part.__name__: part for part in (late_attacks, gauntlet, rounds, rules, first_chart)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("parts", nargs="*", help=f"By default all of: {', '.join(parts)}")
    options = parser.parse_args()
    for name in options.parts or parts:
        for work, before, now in parts[name](options.checkout.resolve()):
            table = {row[0]: row for row in published_rows("performance.md", "release")}
            table[work] = [work, _shown(before), _shown(now), f"{before / now:.2f}x"]
            publish("performance.md", "release", markdown(["Work", "Against", "Now", "Ratio"], list(table.values())))


if __name__ == "__main__":
    main()
