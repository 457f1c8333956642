"""The strategy: Flower samples and sends, and the defense that the simulator runs does the aggregating."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result

from fldash.core import limits
from fldash.core.errors import InputError, Problem, refuse
from fldash.defenses import Defense, ServerContext, Verdict, make_defense
from fldash.defenses.requirements import requirements, round_problems
from fldash.flower.arrays import GlobalModel, Unusable
from fldash.flower.replies import Replies, median_metrics, sort_out
from fldash.runs.recording import Recording, Seen

# Under Flower's logger, so that the lines reach `flwr log`.
log = logging.getLogger("flwr.fldash")

SAMPLING = ("fraction_train", "fraction_evaluate", "min_train_nodes", "min_evaluate_nodes", "min_available_nodes")


class DefenseStrategy(FedAvg):
    """A defense in place of Flower's weighted average. Nodes reply as they would to `FedAvg`.

    `defense` is a name, or a table as in the experiment file. `record` is a name under which to show the federation
    in the dashboard. `context` and `root_fn(server_round, arrays) -> trained arrays` are for the defenses that need
    clean samples. `buffers` names further arrays that are not trained. `seed` fixes the defense's noise, which is
    otherwise secret. Any other option is `FedAvg`'s.
    """

    def __init__(
        self,
        defense: str | Mapping[str, Any],
        *,
        record: str | None = None,
        server_lr: float = 1.0,
        context: ServerContext | None = None,
        root_fn: Callable[[int, ArrayRecord], ArrayRecord] | None = None,
        buffers: Collection[str] = (),
        seed: int | None = None,
        **options: Any,
    ) -> None:
        for key in ("train_metrics_aggr_fn", "evaluate_metrics_aggr_fn"):
            options[key] = options.get(key) or median_metrics
        super().__init__(**options)
        settings = {"name": defense} if isinstance(defense, str) else defense
        refuse(_problems(settings, record, server_lr, buffers))
        self._defend = make_defense(**settings, seed=seed, context=context)
        needs_root = self._defend.requirements.root_samples > 0
        if needs_root and not callable(root_fn):
            how = "Pass root_fn(server_round, arrays), which returns the arrays after training on them."
            raise InputError(Problem("root_fn", f"{self._defense.label()} needs clean samples on the server. {how}"))
        if context:
            context.step = server_lr
        self.min_train_nodes = max(self.min_train_nodes, self._defend.requirements.rows)
        self._name, self._server_lr, self._buffers = record, server_lr, buffers
        self._root_fn = root_fn if needs_root else None
        self._model: GlobalModel | None = None
        self._recording: Recording | None = None
        self._server_evaluates = False
        self.reasons: dict[int, str] = {}
        """What became of each node's reply in the latest round, by node id."""
        self.run_id: int | None = None
        """The run in the dashboard, once `start` has begun to record."""

    @property
    def _defense(self) -> Defense:
        return self._defend.defense

    def summary(self) -> None:
        log.info("\t├──> Defense: %s", self._defense.label())
        super().summary()

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        arguments = (grid, initial_arrays, num_rounds, timeout, train_config, evaluate_config)
        notices = _notices(self._defense)
        for notice in notices:
            log.warning(notice)
        if self._name is None or num_rounds < 1:
            return super().start(*arguments, evaluate_fn)

        def evaluate_and_record(server_round: int, arrays: ArrayRecord) -> MetricRecord | None:
            metrics = evaluate_fn(server_round, arrays) if evaluate_fn else None
            recording.end_round(metrics)
            return metrics

        self._server_evaluates = evaluate_fn is not None
        settings = {"name": self._name, "notes": "", "rounds": num_rounds, "server_lr": self._server_lr}
        settings["flower"] = {key: getattr(self, key) for key in SAMPLING}
        with Recording(self._defense, settings, "server" if evaluate_fn else "nodes", notices, log) as recording:
            self._recording, self.run_id = recording, recording.run_id
            try:
                return super().start(*arguments, evaluate_and_record if evaluate_fn else None)
            finally:
                self._recording = None

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        context = self._defend.context
        self._sent, self._model = arrays, GlobalModel(arrays, self._buffers, context.network if context else None)
        messages = list(super().configure_train(server_round, arrays, config, grid))
        if messages and not self._defend.state:
            refuse(round_problems(self._defense, len(messages), "this federation samples"))
            # A defense checks the size of its first round. That is done, and nodes that now drop out are no mistake.
            self._defend.state["calls"] = 0
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        model = self._model
        if model is None:
            raise InputError("Call configure_train first: updates are taken against the arrays that it sent.")
        sorted_out = self._sort_out(replies, model)
        # A malformed reply counts as one of the f attackers, as in the simulator. A node that is merely down must
        # not, or outages would lower f.
        nodes = sorted([*sorted_out.models, *sorted_out.malformed])
        buffers = [flat.buffers for flat in sorted_out.models.values()]
        verdict = self._judge(server_round, model, nodes, sorted_out)
        with np.errstate(over="ignore"):
            arrays = model.moved(self._server_lr * verdict.aggregate, buffers)
        if arrays is None:
            verdict.warnings.append("The model's numbers would have overflowed, so it was left as it was.")
            arrays = model.arrays
        for warning in verdict.warnings:
            log.warning(warning)
        self.reasons = dict(zip(nodes, verdict.reasons, strict=True)) | dict.fromkeys(sorted_out.failed, "invalid")
        log.info("aggregate_train: %s kept %d of %d", self._defense.label(), len(verdict.selected), len(self.reasons))
        if self._recording:
            failed, complaints = list(sorted_out.failed), sorted_out.complaints()
            seen = Seen(server_round, nodes, verdict, failed, sorted_out.counts, complaints, arrays, model.trained)
            self._recording.begin_round(seen)
        record = ArrayRecord({key: Array(values) for key, values in arrays.items()})
        return record, self._metrics(sorted_out, self.train_metrics_aggr_fn)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        metrics = self._metrics(self._sort_out(replies), self.evaluate_metrics_aggr_fn)
        if self._recording and not self._server_evaluates:
            self._recording.end_round(metrics)
        return metrics

    def _sort_out(self, messages: Iterable[Message], model: GlobalModel | None = None) -> Replies:
        replies = sort_out(messages, self.weighted_by_key, model)
        for complaint in replies.complaints():
            log.warning(complaint)
        for node, reason in replies.failed.items():
            log.info("\t> Error from node %d: %.500r", node, reason)
        return replies

    def _metrics(self, replies: Replies, aggregate: Callable[..., MetricRecord]) -> MetricRecord | None:
        return aggregate(replies.alike(), self.weighted_by_key) if replies.contents else None

    def _judge(self, server_round: int, model: GlobalModel, nodes: list[int], replies: Replies) -> Verdict:
        updates = np.empty((len(nodes), len(model.params)), model.params.dtype)
        for row, node in zip(updates, nodes, strict=True):
            row[:] = replies.models.pop(node).params if node in replies.models else np.nan
        if self._defend.context:
            model.lend_buffers(self._defend.context)
        # Nobody can check a claimed count, so only the plain average, which trusts everyone anyway, is told it.
        sizes = None if self._defense.is_defense else [float(replies.counts.get(node, 0)) for node in nodes]
        root_update = self._root_update(server_round, model)
        return self._defend(updates, ids=nodes, sizes=sizes, params=model.params, root_update=root_update)

    def _root_update(self, server_round: int, model: GlobalModel) -> np.ndarray | None:
        if self._root_fn is None:
            return None
        trained = self._root_fn(server_round, ArrayRecord(dict(self._sent)))
        if not isinstance(trained, ArrayRecord):
            raise InputError(Problem("root_fn", f"It must return an ArrayRecord; got {type(trained).__name__}."))
        try:
            return model.read(trained).params
        except Unusable as cause:
            raise InputError(Problem("root_fn", f"Its result cannot be used, because {cause}.")) from None


def _problems(settings: Any, record: Any, server_lr: Any, buffers: Any) -> Iterable[Problem]:
    if not isinstance(settings, Mapping) or "name" not in settings:
        yield Problem("defense", 'Give a name such as "flame", or a table such as {"name": "krum", "f": 2}.')
    elif misplaced := settings.keys() & {"seed", "context"}:
        yield Problem("defense", f"Pass {min(misplaced)} to the strategy, not in the defense's table.")
    if record is not None and not (isinstance(record, str) and record.strip() and len(record) <= limits.NAME_LENGTH):
        yield Problem("record", f"Give the run a name of 1 to {limits.NAME_LENGTH} characters.")
    if not (isinstance(server_lr, int | float) and 0 < server_lr < math.inf):
        yield Problem("server_lr", f"Must be a number above 0; got {server_lr!r}.")
    if isinstance(buffers, str) or not isinstance(buffers, Collection):
        yield Problem("buffers", "Give a list of the arrays' names.")


def _notices(defense: Defense) -> list[str]:
    if requirements(defense).needs_encrypting_clients:
        return ["The updates reach this server unencrypted. It encrypts them only afterwards, which hides nothing."]
    return []
