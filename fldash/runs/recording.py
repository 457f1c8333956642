"""Storing a real federation's rounds as a run. Nothing that goes wrong here may reach the federation."""

import hashlib
import math
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from logging import Logger
from types import TracebackType
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors.numpy import save

from fldash.core.parameters import settings_in_words
from fldash.defenses import Defense, Verdict
from fldash.engine.simulation import RoundRecord
from fldash.kernels import update_map
from fldash.runs import checkpoints, folders, liveness, model_files, rows
from fldash.runs.identity import library_versions
from fldash.runs.runner import explain
from fldash.runs.store import open_store
from storage import NotOwner, Run, rounds, runs

SCORES = {
    "accuracy": ("accuracy", "acc", "eval_accuracy", "eval_acc"),
    "loss": ("loss", "eval_loss"),
}
"""The names under which an evaluation may report each."""
GAPS = "Some rounds could not be stored, and are missing from the charts. The server's log says why."
NOT_A_RATE = "An accuracy outside 0 to 1 was reported, and is not shown. Report it as a fraction."


class Seen(NamedTuple):
    """What the server knows of a round."""

    round: int
    nodes: list[int]
    """One for each row of the verdict."""
    verdict: Verdict
    failed: list[int]
    """The nodes from which an error came, and which the defense therefore never saw."""
    counts: Mapping[int, float]
    complaints: list[str]
    arrays: dict[str, np.ndarray]
    """The model after the round."""
    trained: list[str]
    """Which of its arrays are parameters."""


class Recording:
    """The run belongs to this process from the moment that it exists, so no worker can take it."""

    def __init__(
        self, defense: Defense, settings: dict[str, Any], evaluated_by: str, notices: list[str], log: Logger
    ) -> None:
        self._defense, self._settings, self._evaluated_by = defense, settings, evaluated_by
        self._notices, self._log = list(notices), log
        self._run: Run | None = None
        self._lock = ExitStack()
        self._started = time.monotonic()
        # Node ids do not fit SQLite's signed integers, so clients are numbered in order of appearance.
        self._clients: dict[int, dict[str, Any]] = {}
        self._map: dict[str, Any] = {}
        self._scores: dict[str, float | None] = {}
        self._latest: Seen | None = None

    @property
    def run_id(self) -> int | None:
        return self._run.id if self._run else None

    @contextmanager
    def _guarded(self, what: str) -> Iterator[None]:
        try:
            yield
        except NotOwner:
            self._log.warning("Run %s was deleted from the dashboard. The federation goes on unrecorded.", self.run_id)
            self._run = None
        except Exception as error:
            self._log.warning("fldash could not record %s; the federation is not affected. %s", what, explain(error))

    def __enter__(self) -> Self:
        with self._guarded("this run"):
            self._store = store = open_store()
            owner, settings = self._lock.enter_context(liveness.as_owner(store.folder)), self._settings
            values = {
                "name": settings["name"],
                "notes": "",
                "experiment": settings | {"defense": self._defense.to_dict()},
                "about": self._about(),
                "fingerprint": "",  # it can stand in for no other run
                "is_control": False,
                "user_wants": True,
                "rounds_total": int(settings["rounds"]),
                "threads": torch.get_num_threads(),
                "versions": library_versions() | {"flwr": version("flwr")},
                "notices": self._notices,
            }
            with store.database.write() as connection:
                claimed = runs.claim(connection, owner, folders.add_run(connection, [], **values))
            self._run = claimed
            self._log.info("Recording as run %s in %s. Watch it with: fldash ui", self.run_id, store.folder)
        return self

    def _about(self) -> dict[str, Any]:
        defense, settings = self._defense, self._settings
        described = {"Rounds": settings["rounds"], "Server learning rate": f"{settings['server_lr']:.12g}"}
        described |= {f"Flower: {key}": value for key, value in settings["flower"].items()}
        described |= {"Defense": defense.title} | settings_in_words(defense, "Defense: ")
        return {
            "recorded_from": "Flower",
            "evaluated_by": self._evaluated_by,
            "defense": defense.label(),
            "is_defended": defense.is_defense,
            "defense_idea": defense.paragraphs(),
            "settings": {title: str(value) for title, value in described.items()},
            "attacks": [],
            "classes": [],
            "is_image": False,
        }

    def begin_round(self, seen: Seen) -> None:
        """The round is stored only with its evaluation, since pages never read a round twice."""
        self._latest = seen

    def end_round(self, evaluation: Mapping[str, Any] | None) -> None:
        if not (self._run and (seen := self._latest)):
            return
        with self._guarded(f"round {seen.round}"):
            try:
                self._store_round(self._run, seen, evaluation or {})
            except Exception:
                self._note(GAPS)
                raise

    def _note(self, notice: str) -> None:
        if notice not in self._notices:
            self._notices.append(notice)

    def _read_scores(self, evaluation: Mapping[str, Any]) -> dict[str, float | None]:
        scores: dict[str, float | None] = {}
        for metric, names in SCORES.items():
            value = next((evaluation[name] for name in names if name in evaluation), None)
            if isinstance(value, int | float) and math.isfinite(value):
                if metric == "accuracy" and not 0 <= value <= 1:
                    self._note(NOT_A_RATE)
                else:
                    scores[metric] = float(value)
        return scores

    def _client(self, node: int, counts: Mapping[int, float]) -> dict[str, Any]:
        newcomer = {"client": len(self._clients), "name": f"Node {node}", "role": "unknown", "attack": None}
        row = self._clients.setdefault(node, newcomer | {"samples": 0, "class_counts": []})
        row["samples"] = int(counts.get(node, row["samples"]))
        return row

    def _store_round(self, run: Run, seen: Seen, evaluation: Mapping[str, Any]) -> None:
        numbers = {node: self._client(node, seen.counts)["client"] for node in sorted([*seen.nodes, *seen.failed])}
        clients = np.array([numbers[node] for node in seen.nodes], dtype=int)
        scores = self._read_scores(evaluation)
        valid, distances = seen.verdict.directions
        positions = np.full((len(clients), 2), np.nan)
        positions[valid] = update_map.place(distances, clients[valid].tolist(), self._map)
        record = RoundRecord(
            round=seen.round,
            metrics=scores,
            success_by_attack={},
            confusion=None,
            clients=clients,
            attacking=np.full(len(clients), None),
            verdict=seen.verdict,
            positions=positions,
            params=torch.empty(0),
            diverged=None,
        )
        self._scores |= scores
        seconds = time.monotonic() - self._started
        progress = {"rounds_done": seen.round, "seconds": seconds, "notices": self._notices}
        values = rows.round_values(record, seconds)
        values["evidence"]["warnings"] = [*seen.complaints, *seen.verdict.warnings]
        absent = {"selected": False, "weight": 0.0, "reason": "invalid"}
        per_client: rounds.Columns = {
            column: [*entries, *(numbers[node] if column == "client" else absent.get(column) for node in seen.failed)]
            for column, entries in rows.client_values(record).items()
        }
        with self._store.database.write() as connection:
            runs.report(connection, run, final=rows.final_values(self._scores), **progress)
            # All of them, since a round that introduced some may have been lost.
            rounds.enroll(connection, run.id, list(self._clients.values()))
            rounds.add(connection, run.id, seen.round, values, per_client)

    def _store_model(self, run: Run, seen: Seen) -> None:
        digest = hashlib.sha256()
        for key in seen.trained:
            digest.update(seen.arrays[key].tobytes())
        with self._store.database.write() as connection:
            runs.report(connection, run)  # makes no folder for a run that was deleted
        partial = checkpoints.write_aside(self._store.run_folder(run.id), str(run.owner), save(seen.arrays))
        try:
            with self._store.database.write() as connection:
                runs.report(connection, run, model_sha256=digest.hexdigest())
                model_files.put_in_place(connection, run, partial)
        finally:
            partial.unlink(missing_ok=True)

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        status, values = "interrupted", {}
        if error is None:
            status = "finished"
            if self._run and self._latest:
                with self._guarded("the final model"):
                    self._store_model(self._run, self._latest)
        elif isinstance(error, Exception):
            status = "failed"
            values = {"error": explain(error), "error_details": "".join(traceback.format_exception(error))}
        with self._guarded("the end of the run"), self._lock:
            if self._run:
                with self._store.database.write() as connection:
                    runs.release(connection, self._run, status, notices=self._notices, **values)
