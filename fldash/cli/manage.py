"""Commands on stored runs. None of them imports torch."""

import time

from rich.table import Table

from fldash.cli.output import AsJson, RunId, errors, out, print_json, print_run, printable
from fldash.core import formatting
from fldash.runs import open_store
from fldash.runs.store import summary

STOP_WAIT_SECONDS = 30


def runs(as_json: AsJson = False) -> None:
    """List the stored runs."""
    stored = open_store().every()
    if as_json:
        print_json([summary(run) for run in stored])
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
    print_run(run, as_json, store.controls(run))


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
    store.delete(run_id)
    if run.is_active and not run.has_experiment:
        errors.print("Note: the Flower federation goes on, unrecorded.")
    if as_json:
        print_json(summary(run))
    else:
        out.print(f"Deleted run {run_id}.")
