"""Stopping, resuming and deleting a stored sweep. This imports no torch."""

from fldash.results.stored_sweep import StoredSweep, run_ids_of
from fldash.runs import RunStore
from storage import runs, sweeps

MOST_ATTEMPTS = 3


def stop(store: RunStore, sweep: StoredSweep) -> None:
    with store.database.write() as connection:
        for run_id in sweep.runs:
            runs.request_stop(connection, run_id)


def resume(store: RunStore, sweep: StoredSweep, *, only_lost: bool = False) -> bool:
    """With `only_lost`, just the runs whose process died, unless they keep killing it. True if there were any."""
    lost = [run.id for run in sweep.runs.values() if run.status == "interrupted" and run.attempt < MOST_ATTEMPTS]
    if lost or not only_lost:
        with store.database.write() as connection:
            for run_id in lost if only_lost else sweep.runs:
                runs.requeue(connection, run_id)
    return bool(lost)


def delete(store: RunStore, sweep: StoredSweep) -> None:
    """Its runs go too, but for those made or used by something else."""
    with store.database.write() as connection:
        sweeps.remove(connection, sweep.id)
        used = run_ids_of(sweeps.cells(connection))
        doomed = {run.id for run in sweep.runs.values() if run.in_sweep} - used
        doomed -= {
            control_id for run in runs.every(connection) if run.id not in doomed for control_id in run.controls.values()
        }
    store.remove(doomed)
