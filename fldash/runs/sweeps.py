"""A stored sweep, and what a user can do with one. This imports no torch."""

from dataclasses import dataclass
from typing import Any

from fldash.errors import InputError
from fldash.runs.library import Library
from storage import RESUMABLE, Run, runs, sweeps

MOST_ATTEMPTS = 3


@dataclass(frozen=True)
class StoredSweep:
    id: int
    name: str
    definition: dict[str, Any]
    reused: int
    cells: list[dict[str, Any]]
    runs: dict[int, Run]
    """Those of its runs and controls that still exist."""
    library: Library

    def honest_left_out(self, run_ids: list[int]) -> dict[str, float]:
        with self.library.database.read() as connection:
            return sweeps.honest_left_out(connection, run_ids)

    def count(self, *statuses: str) -> int:
        return sum(run.status in statuses for run in self.runs.values())

    @property
    def is_active(self) -> bool:
        return any(run.is_active for run in self.runs.values())

    @property
    def can_resume(self) -> bool:
        return self.count(*RESUMABLE) > 0

    @property
    def counts(self) -> dict[str, int]:
        computed = max(0, self.count("finished", "diverged") - self.reused)
        return {
            "id": self.id,
            "computed": computed,
            "reused": self.reused,
            "failed": self.count("failed", "interrupted"),
        }


def _run_ids(cells: list[dict[str, Any]]) -> set[int]:
    return {one for cell in cells for one in (cell["run_id"], *cell["controls"].values()) if one}


def names(library: Library) -> dict[int, str]:
    """Newest first."""
    with library.database.read() as connection:
        return sweeps.names(connection)


def load(library: Library, sweep_id: int) -> StoredSweep:
    library.mark_interrupted()
    with library.database.read() as connection:
        if not (row := sweeps.get(connection, sweep_id)):
            raise InputError(f"There is no sweep {sweep_id}. It may have been deleted.")
        cells = sweeps.cells(connection, sweep_id)
        found = {run.id: run for run in runs.with_ids(connection, _run_ids(cells))}
    return StoredSweep(sweep_id, row["name"], row["definition"], row["reused"], cells, found, library)


def stop(library: Library, sweep: StoredSweep) -> None:
    with library.database.write() as connection:
        for run_id in sweep.runs:
            runs.request_stop(connection, run_id)


def resume(library: Library, sweep: StoredSweep, *, only_lost: bool = False) -> bool:
    """With `only_lost`, just the runs whose process died, unless they keep killing it. True if there were any."""
    lost = [run.id for run in sweep.runs.values() if run.status == "interrupted" and run.attempt < MOST_ATTEMPTS]
    if lost or not only_lost:
        with library.database.write() as connection:
            for run_id in lost if only_lost else sweep.runs:
                runs.requeue(connection, run_id)
    return bool(lost)


def delete(library: Library, sweep: StoredSweep) -> None:
    """Its runs go too, but for those made or used by something else."""
    with library.database.write() as connection:
        sweeps.remove(connection, sweep.id)
        used = _run_ids(sweeps.cells(connection))
        doomed = {run.id for run in sweep.runs.values() if run.in_sweep} - used
        doomed -= {one for run in runs.every(connection) if run.id not in doomed for one in run.controls.values()}
    library.remove(doomed)
