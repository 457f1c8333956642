"""Commands that compute."""

import signal
import threading
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.progress import DownloadColumn, MofNCompleteColumn

from fldash.cli.output import AsJson, RunId, errors, print_run, printable, progress_bar
from fldash.core import limits
from fldash.core.errors import InputError
from fldash.core.toml_files import check_depth
from fldash.presets import preset_names, preset_path
from fldash.runs import Run, RunStore, liveness, open_store
from fldash.runs.workers import pool

if TYPE_CHECKING:
    from fldash.data import DataSource

Background = Annotated[bool, typer.Option("--background", help="Queue it for a worker and return at once.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in attacks.0.clients=4.")
]
THREADS_HELP = "Threads to compute with. Another count can change the last digits."


def run(
    file: Annotated[Path | None, typer.Argument(help="An experiment file (TOML).")] = None,
    preset: Annotated[
        str | None, typer.Option(help=f"Instead of a file: {', '.join(preset_names(sweeps=False))}.")
    ] = None,
    settings: Settings = None,
    threads: Annotated[int, typer.Option(min=1, max=limits.THREADS, help=THREADS_HELP)] = 1,
    controls: Annotated[bool, typer.Option("--controls", help="Also run it undefended and attack-free.")] = False,
    background: Background = False,
    as_json: AsJson = False,
) -> None:
    """Run an experiment and store it."""
    if (file is None) == (preset is None):
        raise InputError("Give either an experiment file or --preset NAME, as in: fldash run --preset backdoor_flame")
    path, changes = file or preset_path(str(preset)), dict(map(read_setting, settings or []))
    store = open_store()

    from fldash.engine.experiment import Experiment
    from fldash.runs.launch import launch

    experiment = Experiment.load(path, changes)
    download(experiment.data)
    with liveness.as_owner(store.folder) as owner:
        started = launch(store, experiment, controls=controls, threads=threads, owner=None if background else owner)
        for notice in started.notices:
            errors.print(f"Warning: {notice}")
        _see_through(store, started, as_json, None if background else owner)


def resume(
    run_id: RunId,
    threads: Annotated[
        int | None, typer.Option(min=1, max=limits.THREADS, help=f"{THREADS_HELP} By default, as before.")
    ] = None,
    background: Background = False,
    as_json: AsJson = False,
) -> None:
    """Go on with a stopped, interrupted or failed run."""
    store = open_store()
    if threads and background:
        raise InputError("--threads applies to this process, so it cannot go with --background.")
    with liveness.as_owner(store.folder) as owner:
        resumed = store.resume(run_id, None if background else owner)
        resumed = replace(resumed, threads=threads or resumed.threads)
        _see_through(store, resumed, as_json, None if background else owner)


def read_setting(text: str) -> tuple[str, Any]:
    """KEY=VALUE, the value in TOML. A bare word is text, and `none` leaves the setting out."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise InputError(f"--set takes KEY=VALUE, as in rounds=10; got '{text}'.")
    is_text = key in ("name", "notes")
    try:
        parsed = tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        parsed = None if value.lower() == "none" and not is_text else value
    check_depth({key: parsed})
    return key, value if is_text and not isinstance(parsed, str) else parsed


def download(source: "DataSource") -> None:
    with progress_bar(DownloadColumn()) as bar:
        task = bar.add_task("", visible=False)
        source.fetch(
            lambda name, done, total: bar.update(
                task, description=name, completed=done, total=total or None, visible=True
            )
        )


@contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    """The first Ctrl-C lets the round end. The second does not wait."""
    asked = threading.Event()

    def handle(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _see_through(store: RunStore, run: Run, as_json: bool, owner: str | None) -> None:
    """Compute a run and its controls as `owner`. With none, leave them to the workers."""
    with stop_on_signal() as stopping:
        if owner is None:
            pool.ensure_workers(store)
        else:
            if run.owner == owner:
                _compute(store, run, stopping)
            for run_id in (run.id, *run.controls.values()):
                _await(store, run_id, owner, stopping)
        if stopping.is_set():
            _leave(store, run)
    run = store.get(run.id)
    print_run(run, as_json)
    if stopping.is_set():
        errors.print(f"Stopped. Go on with: fldash resume {run.id}" if run.status == "stopped" else "Stopped.")
        raise typer.Exit(130)
    if run.status in ("failed", "interrupted"):
        raise typer.Exit(1)


def _compute(store: RunStore, run: Run, stopping: threading.Event) -> None:
    from fldash.runs.runner import compute

    with progress_bar(MofNCompleteColumn()) as bar:
        task = bar.add_task(printable(run.name), total=run.rounds_total, completed=run.rounds_done)
        compute(
            store,
            run,
            stopping.is_set,
            on_progress=lambda done: bar.update(task, completed=done),
            on_notice=lambda notice: errors.print(f"Warning: {notice}"),
        )


def _await(store: RunStore, run_id: int, owner: str, stopping: threading.Event) -> None:
    """Compute it here, unless a worker got there first."""
    while not stopping.is_set() and (run := store.find(run_id)) and run.is_active:
        if claimed := store.claim(owner, run_id):
            _compute(store, claimed, stopping)
        else:
            time.sleep(0.2)


def _leave(store: RunStore, run: Run) -> None:
    """After Ctrl-C. What this process was computing goes to the workers if something else wants it."""
    if notes := store.stop(run.id, was_cut_off=True):
        errors.print(f"Note: {printable(' '.join(notes))}")
        pool.ensure_workers(store)
