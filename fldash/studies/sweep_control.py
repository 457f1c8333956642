"""Stopping, resuming and deleting a stored sweep or audit. This imports no torch."""

from sqlalchemy import Connection

from fldash.results.stored_sweep import StoredSweep
from fldash.runs import RunStore, deletion, dependencies
from fldash.runs.deletion import Deletion
from storage import links, runs, sweeps

MOST_ATTEMPTS = 3


def stop(store: RunStore, sweep: StoredSweep) -> list[str]:
    """Returns why some of its runs go on all the same."""
    with store.database.write() as connection:
        sweeps.change(connection, sweep.id, stopped=True)
        wanting = dependencies.stop_unwanted(connection, _links(connection, sweep.id).run_ids)
    return [f"Some of its runs go on for {dependencies.named(wanting)}."] if wanting else []


def resume(store: RunStore, sweep: StoredSweep, *, only_lost: bool = False) -> bool:
    """With `only_lost`, just the wanted runs whose process died, unless they keep killing it. True if any died."""
    lost = {run.id for run in sweep.runs.values() if run.status == "interrupted" and run.attempt < MOST_ATTEMPTS}
    if not only_lost:
        with store.database.write() as connection:
            sweeps.change(connection, sweep.id, stopped=False)
            dependencies.start(connection, _links(connection, sweep.id).awaited)
    elif lost:
        with store.database.write() as connection:
            lost &= dependencies.Dependencies(connection).wanted()
            for run_id in lost:
                runs.requeue(connection, run_id)
    return bool(lost)


def _links(connection: Connection, sweep_id: int) -> links.SweepLinks:
    """Read afresh, since the sweep may have gained cells."""
    found = links.of_sweeps(connection).get(sweep_id)
    if found is None:
        raise deletion.no_such_sweep(sweep_id)
    return found


def deletion_of(store: RunStore, sweep: StoredSweep) -> Deletion:
    """What `delete` would do."""
    with store.database.read() as connection:
        return deletion.of_sweep(connection, sweep.id)


def delete(store: RunStore, sweep: StoredSweep) -> Deletion:
    """Its runs go too, but for those made or needed by something else."""
    return delete_by_id(store, sweep.id)


def delete_by_id(store: RunStore, sweep_id: int) -> Deletion:
    """Works on a sweep too damaged to load."""
    return store.carry_out(lambda connection: deletion.of_sweep(connection, sweep_id))
