"""The stored runs of one home folder, and what a user can do with them short of computing."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from sqlalchemy import Connection

from fldash.core import limits
from fldash.core.access import is_read_only
from fldash.core.errors import InputError, Problem
from fldash.core.home import home
from fldash.runs import liveness
from storage import RESUMABLE, Database, Run, StorageError, runs


class RunStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.database = Database(folder / "fldash.db")

    def run_folder(self, run_id: int) -> Path:
        return self.folder / "runs" / str(run_id)

    def model_path(self, run_id: int) -> Path:
        return self.run_folder(run_id) / "model.safetensors"

    def mark_interrupted(self) -> set[str]:
        """Mark the runs whose process has died, and return those owners."""
        with self.database.read() as connection:
            dead = {owner for owner in runs.owners(connection) if not liveness.is_alive(self.folder, owner)}
        if dead and not is_read_only():
            # On a full disk this cannot be written; readers then show the status all the same.
            with suppress(StorageError), self.database.write() as connection:
                runs.interrupt(connection, dead)
            for owner in dead:
                liveness.forget(self.folder, owner)
        return dead

    def find(self, run_id: int) -> Run | None:
        dead = self.mark_interrupted()
        with self.database.read() as connection:
            run = runs.get(connection, run_id)
        return run and as_seen(run, dead)

    def get(self, run_id: int) -> Run:
        if run := self.find(run_id):
            return run
        raise InputError(f"There is no run {run_id}. It may have been deleted; `fldash runs` lists those that exist.")

    def every(self) -> list[Run]:
        dead = self.mark_interrupted()
        with self.database.read() as connection:
            return [as_seen(run, dead) for run in runs.every(connection)]

    def controls(self, run: Run) -> dict[str, Run]:
        """Those of its controls that still exist, by kind."""
        return {kind: control for kind, run_id in run.controls.items() if (control := self.find(run_id))}

    def rename(self, run_id: int, name: str, notes: str | None = None) -> None:
        run = self.get(run_id)
        name, notes = name.strip(), run.notes if notes is None else notes
        if not 0 < len(name) <= limits.NAME_LENGTH:
            raise InputError(Problem("name", f"A name needs 1 to {limits.NAME_LENGTH} characters."))
        with self.database.write() as connection:
            experiment = run.experiment | {"name": name, "notes": notes}
            runs.change(connection, run_id, name=name, notes=notes, experiment=experiment)

    def stop(self, run_id: int) -> None:
        """Stop a run after its current round, and with it the controls that no other active run is waiting for."""
        run = self.get(run_id)
        if not run.has_experiment:
            raise InputError(f"Run {run_id} only records a Flower federation. Stop that in Flower, with `flwr stop`.")
        with self.database.write() as connection:
            for stopped_id in [run_id, *_own_controls(connection, run, among_active=True)]:
                runs.request_stop(connection, stopped_id)

    def resume(self, run_id: int, owner: str | None = None) -> Run:
        """Queue a run and its unfinished controls again. With an `owner`, claim the run in the same step."""
        run = self.get(run_id)
        if not run.has_experiment:
            raise InputError(
                f"Run {run_id} only records a Flower federation, so it cannot be resumed here. "
                "Start the app again in Flower, which records a new run."
            )
        with self.database.write() as connection:
            resumed = runs.requeue(connection, run_id)
            claimed = runs.claim(connection, owner, run_id) if owner else None
            if not (resumed or claimed):
                allowed = f"{', '.join(RESUMABLE[:-1])} or {RESUMABLE[-1]}"
                raise InputError(f"Run {run_id} is {run.status}. Only a run that is {allowed} can be resumed.")
            for control in run.controls.values():
                runs.requeue(connection, control)
        return claimed or self.get(run_id)

    def delete(self, run_id: int) -> None:
        """Delete a run, its files, and the controls made for it alone. A process computing one notices and lets go."""
        run = self.get(run_id)
        with self.database.read() as connection:
            controls = _own_controls(connection, run, among_active=False)
        self.remove([run_id, *controls])

    def claim(self, owner: str, run_id: int | None = None, scheduler: str | None = None) -> Run | None:
        """Take the given run, or else the next one for this machine or cluster, if it is queued."""
        with self.database.write() as connection:
            return runs.claim(connection, owner, run_id, scheduler)

    def remove(self, run_ids: Collection[int]) -> None:
        with self.database.write() as connection:
            for run_id in run_ids:
                runs.remove(connection, run_id)
        for run_id in run_ids:
            shutil.rmtree(self.run_folder(run_id), ignore_errors=True)


def as_seen(run: Run, dead_owners: set[str]) -> Run:
    return replace(run, status="interrupted") if run.status == "running" and run.owner in dead_owners else run


def _own_controls(connection: Connection, run: Run, *, among_active: bool) -> list[int]:
    def is_own(control_id: int) -> bool:
        control = runs.get(connection, control_id)
        others = [other for other in runs.compared_with(connection, control_id) if other.id != run.id]
        wanted = any(other.status != "stopped" and not other.stop_requested for other in others)
        return bool(control and control.is_control and not (wanted if among_active else others))

    return [control_id for control_id in dict.fromkeys(run.controls.values()) if is_own(control_id)]


_store_at = lru_cache(maxsize=4)(RunStore)


def open_store() -> RunStore:
    """The store in the user's home folder, opened once for each process."""
    return _store_at(home())
