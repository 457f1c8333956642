"""Reading a stored sweep. This imports no torch."""

from dataclasses import dataclass
from typing import Any

from fldash.core.errors import InputError
from fldash.runs.store import RunStore
from storage import RESUMABLE, Run, runs, sweeps


@dataclass(frozen=True)
class StoredSweep:
    id: int
    name: str
    definition: dict[str, Any]
    reused: int
    cells: list[dict[str, Any]]
    runs: dict[int, Run]
    """Those of its runs and controls that still exist."""
    store: RunStore

    def honest_left_out(self, run_ids: list[int]) -> dict[str, float]:
        with self.store.database.read() as connection:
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


def run_ids_of(cells: list[dict[str, Any]]) -> set[int]:
    return {run_id for cell in cells for run_id in (cell["run_id"], *cell["controls"].values()) if run_id}


def names(store: RunStore) -> dict[int, str]:
    """Newest first."""
    with store.database.read() as connection:
        return sweeps.names(connection)


def load(store: RunStore, sweep_id: int) -> StoredSweep:
    store.mark_interrupted()
    with store.database.read() as connection:
        if not (row := sweeps.get(connection, sweep_id)):
            raise InputError(f"There is no sweep {sweep_id}. It may have been deleted.")
        cells = sweeps.cells(connection, sweep_id)
        found = {run.id: run for run in runs.with_ids(connection, run_ids_of(cells))}
    return StoredSweep(sweep_id, row["name"], row["definition"], row["reused"], cells, found, store)
