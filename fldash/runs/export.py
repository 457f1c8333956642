"""A stored run as data frames, and as files for other programs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

from fldash.errors import InputError
from fldash.runs.library import Library, open_library
from storage import rounds
from storage.schema import METRICS

TABLES = ("metrics", "evidence", "clients")
EVIDENCE_TYPES = (
    dict.fromkeys(("weight", "clip_factor", "update_norm", "score", "map_x", "map_y"), float)
    | dict.fromkeys(("round", "client"), int)
    | {"selected": bool, "attacking": "boolean", "reason": "str", "verdict": "str"}
)


def _expanded(entries: Any, prefix: str = "") -> pd.DataFrame:
    return pd.DataFrame([entry or {} for entry in entries], dtype=float).add_prefix(prefix)


def _beside(table: pd.DataFrame, *more: pd.DataFrame) -> pd.DataFrame:
    """A user's own method may report under a name that the table has already."""
    renamed = (one.rename(columns={name: f"reported_{name}" for name in table}) for one in more)
    return pd.concat([table, *renamed], axis=1)


@dataclass(frozen=True)
class StoredRun:
    """A run as far as it had come when it was loaded. The tables are read on first use."""

    id: int
    name: str
    status: str
    experiment: dict[str, Any]
    controls: dict[str, int]
    """The ids of its undefended and attack-free runs."""
    model_path: Path | None
    """The final model as safetensors, once the run has finished."""
    _library: Library
    _rounds_done: int
    _is_recorded: bool

    def _read(self, query: Callable[..., Any]) -> pd.DataFrame:
        with self._library.database.read() as connection:
            table = pd.DataFrame(query(connection, self.id))
        return table[table["round"] <= self._rounds_done] if "round" in table else table

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """One row for each recorded round: the metrics, each attack's success, and what the defense reported."""
        table = self._read(rounds.metrics).astype(dict.fromkeys(METRICS, float) | {"round": int})
        success = _expanded(table.pop("success_by_attack"), "attack_success_")
        facts = _expanded(one["facts"] | {"threshold": one["threshold"]} for one in table.pop("evidence"))
        return _beside(table, success, facts)

    @cached_property
    def clients(self) -> pd.DataFrame:
        """One row for each client: its name, true role, place in the list of attacks, and samples by class."""
        table = self._read(rounds.roster).astype({"attack": "Int64"})
        return table.join(pd.DataFrame(table.pop("class_counts").tolist()).add_prefix("class_"))

    @cached_property
    def evidence(self) -> pd.DataFrame:
        """One row for each client and recorded round: what the defense saw and did, beside the truth."""
        table = self._read(rounds.evidence).astype(EVIDENCE_TYPES)
        details = _expanded(table.pop("details"))
        table = _beside(table, details)
        return table.merge(self.clients[["client", "name", "role"]], on="client", how="left")


def load_run(run_id: int) -> StoredRun:
    """A stored run as pandas data frames: `metrics`, `evidence` and `clients`."""
    if not str(run_id).isdecimal():
        raise InputError(f"A run's id is a whole number, as `fldash runs` lists it; got {run_id!r}.")
    library, run_id = open_library(), int(run_id)
    run, model = library.get(run_id), library.model_path(run_id)
    path = model if run.status == "finished" and model.exists() else None
    return StoredRun(
        run.id, run.name, run.status, run.experiment, run.controls, path, library, run.rounds_done, run.is_recorded
    )


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def inert(column: pd.Series) -> pd.Series:
        return column.str.replace(r"^(\s*[=+\-@])", r"'\1", regex=True)

    texts = {name: inert(table[name]) for name in table.select_dtypes("str")}
    header = inert(pd.Series(table.columns, dtype="str")).tolist()
    return table.assign(**texts).to_csv(index=False, header=header, lineterminator="\n").encode()


def files(run: StoredRun) -> dict[str, Callable[[], bytes]]:
    """Each file's name, with the function that makes it."""

    def table_files(table: str) -> dict[str, Callable[[], bytes]]:
        return {
            f"{table}.csv": lambda: csv_bytes(getattr(run, table)),
            f"{table}.parquet": lambda: getattr(run, table).to_parquet(index=False),
        }

    found = {name: make for table in TABLES for name, make in table_files(table).items()}
    # A real federation's settings are no experiment that `fldash run` could repeat.
    found["settings.toml" if run._is_recorded else "experiment.toml"] = lambda: tomli_w.dumps(run.experiment).encode()
    return found | ({"model.safetensors": run.model_path.read_bytes} if run.model_path else {})


def write_files(contents: dict[str, bytes], folder: Path, *, force: bool) -> list[Path]:
    paths = {folder / name: content for name, content in contents.items()}
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder.")
    for path, content in paths.items():
        if not force and path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists and differs. Choose another folder, or pass --force to replace it.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in paths.items():
        path.write_bytes(content)
    return list(paths)
