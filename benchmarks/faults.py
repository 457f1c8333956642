"""Break things, and count the harm: kills, a crowded database, and memory over a long run."""

import argparse
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from filelock import FileLock
from playwright.sync_api import sync_playwright

from benchmarks.tables import publish
from fldash.runs import RunStore, open_store
from fldash.runs.launch import launch
from fldash.runs.workers import pool
from tests import faults
from tests.browser.driver import Visitor, launch_chromium, serve
from tests.helpers import FLDASH, small, sql

KILLS, RUNS, WORKERS, TABS = 100, 200, 8, 5


def kills(store: RunStore) -> list[str]:
    results = faults.killings(store, KILLS)
    return [
        f"{len(results)} kills (-9) of a worker or the command line, "
        f"at random moments of {len(faults.STATEFUL)} stateful set-ups",
        f"{sum(one.shown_as == 'interrupted' for one in results)} shown as interrupted; "
        f"{sum(one.lost_or_doubled for one in results)} rounds lost or doubled; "
        f"{sum(one.same_model for one in results)} identical final models; "
        f"{sum(one.same_evidence for one in results)} with identical evidence",
    ]


def crowd(store: RunStore) -> list[str]:
    home, complaints = store.folder, 0
    for seed in range(RUNS):
        launch(store, small(seed=seed, rounds=30, defense="flame"))
    # With every worker's place taken, nothing starts before the tabs are watching.
    places = [FileLock(pool.slot_path(home, slot)).acquire().lock for slot in range(WORKERS)]
    with (
        sync_playwright() as playwright,
        serve(home, environment={"FLDASH_WORKERS": str(WORKERS)}) as server,
        ExitStack() as stack,
    ):
        browser = launch_chromium(playwright)
        pages = [stack.enter_context(Visitor(browser, server.url)).page for _ in range(TABS)]
        for page, address in zip(
            pages, ["/", f"/compare?runs=1,{RUNS}", *(f"/live?run={RUNS - n}" for n in range(3))], strict=True
        ):
            page.goto(address)
            page.locator("h1").first.wait_for()
        for place in places:
            place.release()
        busiest = 0
        while any(run.is_active for run in store.every()):
            busiest = max(busiest, sql(home, "SELECT count(*) FROM runs WHERE status = 'running'")[0][0])
            complaints += sum(
                page.locator('[data-testid="stException"], [data-testid="stAlertContentError"]').count()
                for page in pages
            )
            time.sleep(0.5)
        logs = server.log.read_text() + (home / "worker.log").read_text()
    (once,) = sql(home, "SELECT count(*) FROM runs WHERE status = 'finished' AND attempt = 1")[0]
    return [
        f"{RUNS} queued runs, up to {busiest} workers at once, {TABS} open tabs",
        f"{once} finished, each claimed once; "
        f"{logs.count('locked')} “locked” in the logs; {complaints} errors on a page",
    ]


def memory(store: RunStore) -> list[str]:
    command = [*FLDASH, "run", "--preset", "fedmdd_mix", "--set", "data.name=fashion_mini", "--set", "rounds=300"]
    process, peaks = psutil.Popen(command, stdout=subprocess.DEVNULL), [0.0] * 10
    while process.poll() is None:
        done = max((run.rounds_done for run in store.every()), default=0)
        if done < 300:
            peaks[done // 30] = max(peaks[done // 30], process.memory_info().rss / 1e6)
        time.sleep(0.05)
    return [
        "FedMDD with 40 clients for 300 rounds",
        f"Peak MB in each 30 rounds: {', '.join(f'{peak:.0f}' for peak in peaks)}",
    ]


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    trials = {trial.__name__: trial for trial in (kills, crowd, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", help=f"By default all of: {', '.join(trials)}")
    for name in parser.parse_args().trials or trials:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["FLDASH_HOME"] = str(Path(folder) / "home")
            publish("operations.md", name, "**{}.** {}.".format(*trials[name](open_store())))


if __name__ == "__main__":
    main()
