"""`fldash.run`, `fldash.run_sweep` and `fldash.audit`."""

import os
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from fldash.api.inputs import Options, Source, plain, read_experiment, read_options, read_sweep
from fldash.api.progress import progress_bar
from fldash.core.formatting import plural
from fldash.core.threads import threads_kept
from fldash.data import DataSource
from fldash.reports import audit_files, run_summary, sweep_files
from fldash.reports.exports import write_files
from fldash.results import audit_words, breakdown, stored_audit, stored_sweep
from fldash.results.audit_findings import Findings
from fldash.results.standings import SweepResults
from fldash.results.stored_run import StoredRun
from fldash.runs import RunStore, liveness, open_store
from fldash.studies import foreground, sweep_launch
from fldash.studies.audits import launch as audit_launch
from fldash.studies.audits.request import Request
from fldash.studies.single_run import find_or_launch

GO_ON = "The same call goes on from here."


def run(experiment: Source, controls: bool = False, *, progress: bool = True) -> pd.DataFrame:
    """Run an experiment and store it, unless an equal run is stored. Returns a row for each recorded round.

    `experiment` is an `Experiment`, a dict, a file's path or a preset's name. With `controls` it is also run undefended
    and attack-free, which gives it a judgment. The frame's `attrs` hold `id`, `status`, `final`, `judgment`, each
    targeted attack's `success`, and the ids of its `controls`.

    Raises `RuntimeError` if a run fails, or is stopped from elsewhere.
    """
    options = read_options(controls=controls, progress=progress)
    experiment = read_experiment(experiment)
    _download([experiment.data], options)
    store = open_store()
    with liveness.as_owner(store.folder) as owner, foreground.stop_on(signal.SIGINT) as stopping:
        started = find_or_launch(store, experiment, controls=options.controls, owner=owner)
        with threads_kept(), progress_bar(options.progress, "round") as report:
            foreground.compute_run(store, started, owner, stopping, report, controls=options.controls)
        if stopping.is_set():
            raise KeyboardInterrupt(" ".join(["Stopped.", *foreground.leave_run(store, started), GO_ON]))

    ended = store.get(started.id)
    compared = store.controls(ended)
    for needed in [ended, *(compared.values() if options.controls else ())]:
        if not needed.has_ended:
            cause = f"failed: {needed.error}" if needed.error else f"is {needed.status}. {GO_ON}"
            raise RuntimeError(f"Run {needed.id} {cause}")
    for notice in [*ended.notices, *([f"Run {ended.id} diverged: {ended.error}"] if ended.error else [])]:
        _warn(notice)
    summary = run_summary.summary(store, ended, compared)
    return _with_attrs(StoredRun(store, ended).metrics, summary, controls=ended.controls)


def run_sweep(
    file_or_values: Source,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Run a grid of experiments, reusing stored runs. Returns a row for each run, and a column for each axis.

    `file_or_values` is a sweep file's path, the same as a dict, or a preset's name. The options are those of
    `fldash sweep`. The frame's `attrs` hold `id`, the counts `computed`, `reused` and `failed`, the `conclusion`,
    and the results `by_site` and `by_class`, with sentences on who is `badly_served`.
    """
    options = read_options(workers=workers, scheduler=scheduler, out=out, force=force, progress=progress)
    sweep = read_sweep(file_or_values)
    _download(sweep.data_sources, options)
    store = open_store()
    with _workers(options):
        foreground.count_cores(options.scheduler, _warn)  # refuses a cluster that cannot be reached
        prepared = sweep_launch.prepare(sweep)
        sweep_id = _see_through(store, lambda: sweep_launch.launch_sweep(store, prepared, options.scheduler), options)

    results = SweepResults(stored_sweep.load(store, sweep_id))
    table = sweep_files.runs_table(results).drop(columns="curve")
    # A pivot table would leave these out without a word.
    if lacking := int((~table["status"].isin(["finished", "diverged"])).sum()):
        _warn(f"No result for {lacking:,} of {plural(len(table), 'run')}. The columns status and problem say why.")
    if problem := results.sweep.progress.get("problem"):
        _warn(problem)
    _write(sweep_files.files(results), options)
    breakdowns = breakdown.as_json(results.breakdowns.values())
    axes_first = table[list(dict.fromkeys([*sweep.cells[0].axes, *table]))]
    return _with_attrs(axes_first, results.sweep.counts, conclusion=results.conclusion(), **breakdowns)


def audit(
    experiment: Source,
    *,
    attackers: int | None = None,
    threat: str | None = None,
    budget: int = 50,
    target: int | None = None,
    site: str | Sequence[str] | None = None,
    largest_change: float | None = None,
    largest_share: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Search for the attack that harms an experiment's defense most. Returns a row for each try.

    `experiment` is as for `run`, and the options are those of `fldash audit`. The frame's `attrs` hold what that
    prints as JSON. Report `attrs["worst"]["harm"]`, which is from fresh seeds: the search's own seed flatters a try.
    """
    options = read_options(workers=workers, scheduler=scheduler, out=out, force=force, progress=progress)
    experiment = read_experiment(experiment)
    _download([experiment.data], options)
    asked = {
        "attackers": attackers,
        "threat": threat,
        "budget": budget,
        "target": target,
        "sites": [site] if isinstance(site, str) else site,
        "largest_change": largest_change,
        "largest_share": largest_share,
    }
    request = Request.of(experiment, **plain(asked))
    store = open_store()
    with _workers(options):
        prepared = audit_launch.prepare(request, foreground.count_cores(options.scheduler, _warn))
        audit_id = _see_through(
            store, lambda: audit_launch.launch_audit(store, prepared, options.scheduler), options, unit="try"
        )

    findings = Findings(stored_audit.load(store, audit_id))
    summary = audit_files.summary(findings)
    for doubt in summary["warnings"]:
        _warn(doubt)
    if findings.audit.can_resume:
        _warn(f"Audit {audit_id} is not complete. {GO_ON}")
    _write(audit_files.files(findings), options)
    return _with_attrs(audit_words.tries_frame(findings), summary)


def _see_through(store: RunStore, launch: Callable[[], int], options: Options, unit: str = "run") -> int:
    """Launch a sweep or an audit, and wait for it. Ctrl-C lets the launch end, so that no run is left without it."""
    with foreground.stop_on(signal.SIGINT) as stopping, progress_bar(options.progress, unit) as report:
        study_id = launch()
        if foreground.wait_for_study(store, study_id, stopping, report):
            raise KeyboardInterrupt(f"Stopped. {GO_ON}")
    return study_id


def _download(sources: Iterable[DataSource], options: Options) -> None:
    for source in sources:
        with progress_bar(options.progress, "B") as report:
            source.fetch(report)


@contextmanager
def _workers(options: Options) -> Iterator[None]:
    """The pool, and each worker that it starts, reads their number from the environment."""
    before = os.environ.get("FLDASH_WORKERS", "")
    if options.workers:
        os.environ["FLDASH_WORKERS"] = str(options.workers)
    try:
        yield
    finally:
        if before:
            os.environ["FLDASH_WORKERS"] = before
        else:
            os.environ.pop("FLDASH_WORKERS", None)


def _write(files: dict[str, Callable[[], bytes]], options: Options) -> None:
    if options.out:
        write_files({name: make() for name, make in files.items()}, Path(options.out), force=options.force)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)


def _with_attrs(table: pd.DataFrame, summary: dict[str, Any], **more: Any) -> pd.DataFrame:
    table.attrs = summary | more
    return table
