"""Commands on stored runs. None of them imports torch."""

import time

from rich.table import Table

from fldash.cli.output import AsJson, RunId, errors, out, print_json, print_run, printable, summary
from fldash.core import formatting
from fldash.results.judgment import controls_among
from fldash.runs import open_store

STOP_WAIT_SECONDS = 30


def runs(as_json: AsJson = False) -> None:
    """List the stored runs."""
    stored = open_store().every()
    if as_json:
        by_id = {run.id: run for run in stored}
        print_json([summary(run, controls_among(run, by_id)) for run in stored])
    elif not stored:
        out.print("No runs yet. Try: fldash run --preset backdoor_flame")
    else:
        table = Table("ID", "Name", "Status", "Rounds", "Accuracy", "Attack success", box=None, pad_edge=False)
        for run in stored:
            rates = (formatting.percent(run.final.get(key)) for key in ("accuracy", "attack_success"))
            table.add_row(str(run.id), printable(run.name), run.status, f"{run.rounds_done}/{run.rounds_total}", *rates)
        out.print(table)


def show(run_id: RunId, as_json: AsJson = False) -> None:
    """Show one run."""
    store = open_store()
    run = store.get(run_id)
    for notice in run.notices:
        errors.print(f"Note: {notice}")
    print_run(run, as_json)


def stop(run_id: RunId, as_json: AsJson = False) -> None:
    """Stop a run after its current round. It can be resumed."""
    store = open_store()
    store.stop(run_id)
    deadline = time.monotonic() + STOP_WAIT_SECONDS
    while (run := store.get(run_id)).stop_requested and run.is_active and time.monotonic() < deadline:
        time.sleep(0.1)
    if run.is_active:
        errors.print(f"Run {run_id} will stop when its current round ends.")
    print_run(run, as_json)


def delete(run_id: RunId, as_json: AsJson = False) -> None:
    """Delete a run with its files, and the controls that no other run uses."""
    store = open_store()
    run = store.get(run_id)
    described = summary(run, store.controls(run))
    store.delete(run_id)
    if run.is_active and not run.has_experiment:
        errors.print("Note: the Flower federation goes on, unrecorded.")
    if as_json:
        print_json(described)
    else:
        out.print(f"Deleted run {run_id}.")
