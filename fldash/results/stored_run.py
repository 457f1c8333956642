"""One stored run as data frames. Each refresh reads only what is new."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fldash.core.errors import InputError
from fldash.results import vocabulary
from fldash.runs import RunStore, open_store
from storage import Run, rounds
from storage.schema import METRICS

GRID_COLUMNS = ("weight", "clip_factor", "cluster_label", "selected")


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
    _store: RunStore
    _rounds_done: int
    _is_recorded: bool

    def _read(self, query: Callable[..., Any]) -> pd.DataFrame:
        with self._store.database.read() as connection:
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
    store, run_id = open_store(), int(run_id)
    run, model = store.get(run_id), store.model_path(run_id)
    path = model if run.status == "finished" and model.exists() else None
    return StoredRun(
        run.id, run.name, run.status, run.experiment, run.controls, path, store, run.rounds_done, run.is_recorded
    )


class History:
    def __init__(self, store: RunStore, run: Run) -> None:
        self.store, self.run = store, run
        self._forget()
        self.refresh(run)

    def _forget(self) -> None:
        self.metrics = pd.DataFrame()
        """One row for each recorded round, which is its index."""
        self._grids: dict[int, np.ndarray] = {}
        self._by_group: list[pd.DataFrame] = []
        self._grouped_through = 0

    @property
    def last_round(self) -> int:
        return int(self.metrics.index[-1]) if len(self.metrics) else 0

    def refresh(self, run: Run) -> None:
        if run.attempt != self.run.attempt or run.rounds_done < self.last_round:
            self._forget()  # a resumed run goes back to its checkpoint
        self.run = run
        if len(self.metrics) and run.rounds_done == self.last_round:
            return
        with self.store.database.read() as connection:
            new = pd.DataFrame(rounds.metrics(connection, run.id, after=self.last_round))
        new = new.astype(dict.fromkeys(METRICS, float) | {"round": int}).set_index("round")
        if len(new) and run.is_recorded:
            vars(self).pop("roster", None)  # a node may join in any round
        if len(new) or not len(self.metrics):
            self.metrics = pd.concat([self.metrics, new]) if len(self.metrics) else new

    def has(self, metric: str) -> bool:
        return bool(self.metrics[metric].notna().any())

    def value(self, metric: str, round: int | None = None) -> float | None:
        """At the last recorded round up to `round`."""
        series = self.metrics[metric].loc[:round]
        return None if series.empty or pd.isna(series.iloc[-1]) else float(series.iloc[-1])

    def latest(self, metric: str) -> tuple[int, float] | None:
        """The last round that has a value, and that value. A real federation need not evaluate every round."""
        series = self.metrics[metric].dropna()
        return (int(series.index[-1]), float(series.iloc[-1])) if len(series) else None

    def facts(self, round: int) -> dict[str, Any]:
        """What the defense reported of a round as a whole."""
        return self.metrics.at[round, "evidence"]

    @cached_property
    def roster(self) -> pd.DataFrame:
        """One row for each client, whose number is the index. `group` names its true role or attack."""
        with self.store.database.read() as connection:
            roster = pd.DataFrame(rounds.roster(connection, self.run.id)).set_index("client")
        roster["attack"] = roster["attack"].astype(float).fillna(-1).astype(int)
        others = "Nodes" if self.run.is_recorded else vocabulary.ROLES["honest"]
        roster["group"] = np.array([*attack_names(self.run), others])[roster["attack"]]
        return roster

    def evidence(self, *, round: int | None = None, client: int | None = None) -> pd.DataFrame:
        """One row for each client and round, with the client's name and true role."""
        with self.store.database.read() as connection:
            columns = rounds.evidence(connection, self.run.id, in_rounds=(round and [round]) or None, client=client)
        frame = pd.DataFrame(columns).astype(EVIDENCE_TYPES)
        return frame.join(self.roster[["name", "role", "group"]], on="client")

    def grids(self, wanted: Sequence[int]) -> dict[str, np.ndarray]:
        """[clients, rounds] for each of `GRID_COLUMNS`; NaN where a client took no part."""
        self._grids = {round: grid for round, grid in self._grids.items() if len(grid) == len(self.roster)}
        if missing := [round for round in wanted if round not in self._grids]:
            with self.store.database.read() as connection:
                read = rounds.evidence(
                    connection, self.run.id, in_rounds=missing, columns=("round", "client", *GRID_COLUMNS)
                )
            fresh = np.full((len(missing), len(self.roster), len(GRID_COLUMNS)), np.nan, dtype=np.float32)
            values = np.array([read[column] for column in GRID_COLUMNS], dtype=np.float32).T
            fresh[np.searchsorted(missing, read["round"]), np.array(read["client"], dtype=int)] = values
            self._grids |= dict(zip(missing, fresh, strict=True))
        self._grids = {round: self._grids[round] for round in wanted}
        return dict(zip(GRID_COLUMNS, np.array(list(self._grids.values()), dtype=float).T, strict=True))

    def group_totals(self) -> pd.DataFrame:
        """For each true group: its updates, how many were judged and left out, and their say in equal shares."""
        if self._grouped_through < self.last_round:
            with self.store.database.read() as connection:
                new = pd.DataFrame(rounds.by_attack(connection, self.run.id, self._grouped_through, self.last_round))
            self._grouped_through = self.last_round
            if len(new):
                self._by_group.append(self._totals(new))
        if not self._by_group:
            return pd.DataFrame()
        self._by_group = [pd.concat(self._by_group).groupby(level=0).sum()]
        names = self.roster.groupby("attack")[["group", "role"]].first()
        return self._by_group[0].join(names).iloc[::-1].set_index("group")

    def _totals(self, rows: pd.DataFrame) -> pd.DataFrame:
        whole = rows.groupby("round")[["weight", "updates"]].transform("sum")
        judged = rows["round"].map(lambda round: self.facts(round)["judges_clients"])
        rows = rows.assign(
            say=(rows["weight"] * whole["updates"] / whole["weight"]).fillna(0),
            judged=rows["updates"] * judged,
            left_out=rows["left_out"] * judged,
        )
        # An attacker outside its schedule counts as neither.
        attackers = self.roster.loc[self.roster["role"] == "attacker", "attack"]
        rows = rows[rows["attacking"].eq(True) | ~rows["attack"].isin(attackers)]
        return rows.groupby("attack")[["updates", "judged", "left_out", "say"]].sum()

    def left_out_share(self) -> float | None:
        """Of all updates, in the rounds in which the defense judged clients."""
        totals = self.group_totals()
        judged = totals["judged"].sum() if len(totals) else 0
        return float(totals["left_out"].sum() / judged) if judged else None

    def left_out_by_client(self) -> dict[int, float] | None:
        """The share of its rounds in which each client was left out, if the defense judges clients."""
        if self.value("pooled_fpr") is None and not (self.run.is_recorded and self.left_out_share() is not None):
            return None
        with self.store.database.read() as connection:
            return rounds.left_out_by_client(connection, self.run.id)

    def confusion(self, up_to: int | None = None) -> tuple[int, np.ndarray] | None:
        with self.store.database.read() as connection:
            found = rounds.confusion(connection, self.run.id, up_to or self.last_round)
        return found and (found[0], np.array(found[1]))


def attack_names(run: Run) -> list[str]:
    """The attacks' titles, numbered where one comes twice."""
    titles = [attack["title"] for attack in run.about["attacks"]]
    return [
        title if titles.count(title) == 1 else f"{title} {titles[: index + 1].count(title)}"
        for index, title in enumerate(titles)
    ]


def thinned(recorded: Sequence[int], most: int) -> list[int]:
    """At most about `most` of the rounds, the last included.

    The stride is odd so that it seldom falls in step with an attack's period, and a power of three so that the rounds
    shown stay the same as a run grows.
    """
    stride = 1
    while len(recorded) > most * stride:
        stride *= 3
    return sorted({*map(int, recorded[::stride]), *map(int, recorded[-1:])})
