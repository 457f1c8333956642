"""The aggregator: NVFlare sends and collects, and a guard does the aggregating."""

import math
import statistics
from collections import defaultdict
from importlib.metadata import version
from typing import Any

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLMetaKey, ReservedKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.aggregators.model_aggregator import ModelAggregator
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils

from fldash.core.errors import InputError, refuse
from fldash.guard import Guard
from fldash.guard.arrays import Unusable
from fldash.guard.settings import name_problems
from fldash.runs.recorded_rounds import Origin, numbers_in


class GuardAggregator(ModelAggregator):
    """For NVFlare's `FedAvg` and `ScatterAndGather` workflows. Clients send whole models or differences, as usual.

    The arguments are `fldash.Guard`'s. NVFlare writes them into the job as JSON, so those that are objects come from
    `more_arguments`, which a subclass overrides.
    """

    def __init__(
        self,
        defense: str | dict[str, Any],
        record: str | None = None,
        server_lr: float = 1.0,
        buffers: list[str] | None = None,
        seed: int | None = None,
        shadow: bool = False,
        keep: int = 5,
        checkpoint: str | None = None,
    ) -> None:
        super().__init__()
        # NVFlare reads the arguments back from attributes of the same names.
        self.defense, self.record, self.server_lr, self.buffers = defense, record, server_lr, buffers
        self.seed, self.shadow, self.keep, self.checkpoint = seed, shadow, keep, checkpoint
        refuse(name_problems(record))
        self._make_guard()  # so that a mistake shows when the job is written
        self.guard: Guard | None = None
        """Once the job runs."""
        self._sent: dict[str, Any] | None = None
        self._results: dict[str, FLModel | Unusable] = {}
        self._planned_rounds: int | None = None

    def more_arguments(self) -> dict[str, Any]:
        """For the guard: `context`, `root_fn` or `on_suspect`."""
        return {}

    def _make_guard(self, checkpoint: str | None = None) -> Guard:
        options = {key: getattr(self, key) for key in ("server_lr", "buffers", "seed", "shadow", "keep")}
        return Guard(self.defense, checkpoint=checkpoint, **options, **self.more_arguments())

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        super().handle_event(event_type, fl_ctx)
        if event_type == AppEventType.BEFORE_TRAIN_TASK:
            task = FLModelUtils.from_shareable(fl_ctx.get_prop(AppConstants.TRAIN_SHAREABLE))
            self._sent, self._planned_rounds = dict(task.params), task.total_rounds
            self._begin()
        elif event_type == EventType.END_RUN and self.guard:
            is_cut_short = self.guard.round < (self._planned_rounds or 0)
            self.guard.close(SystemExit() if is_cut_short else None)

    def _begin(self) -> None:
        if self.guard:
            return
        self.guard = self._make_guard(self.checkpoint)
        self.guard.origin = Origin("NVFlare", evaluated_by="nodes", versions={"nvflare": version("nvflare")})
        if self.record:
            self.guard.record_as(self.record, self._planned_rounds)

    def accept(self, shareable: Shareable, fl_ctx: FLContext) -> bool:
        """`ScatterAndGather` leaves it to the aggregator to find out who sent a result."""
        site = shareable.get_peer_prop(ReservedKey.IDENTITY_NAME, AppConstants.CLIENT_UNKNOWN)
        try:
            self._add(site, FLModelUtils.from_shareable(shareable, fl_ctx))
        except Exception:  # the message is a stranger's, and can be malformed in many ways
            self._add(site, Unusable("it held no model"))
        return True

    def accept_model(self, model: FLModel) -> None:
        """The workflow has written the name over any that the client gave."""
        self._add(model.meta["client_name"], model)

    def _add(self, site: str, result: FLModel | Unusable) -> None:
        self._results[site] = Unusable("the site replied more than once") if site in self._results else result

    def aggregate_model(self) -> FLModel:
        if not (self.guard and self._sent):
            raise InputError("No model was seen going out. Use this aggregator with FedAvg or ScatterAndGather.")
        results, self._results = self._results, {}
        models = {site: result for site, result in results.items() if isinstance(result, FLModel)}
        kinds = {site: model.params_type for site, model in models.items()}
        usual = statistics.mode(kinds.values()) if kinds else ParamsType.FULL
        odd = Unusable("it mixed up whole models and differences, unlike most")
        replies = results | {site: model.params if kinds[site] == usual else odd for site, model in models.items()}
        counts = {site: model.meta.get(FLMetaKey.NUM_STEPS_CURRENT_ROUND, 1) for site, model in models.items()}
        # Clients test the model that they were sent, which is the one that the round before ended with.
        metrics = _median_metrics([model for site, model in models.items() if site not in self.guard.banned])
        self.guard.log(metrics)
        step = self.guard.step(self._sent, replies, counts, updates=usual == ParamsType.DIFF)
        return FLModel(params_type=ParamsType.FULL, params=step.state, metrics=metrics or None)

    def reset_stats(self) -> None:
        self._results = {}


def _median_metrics(models: list[FLModel]) -> dict[str, float]:
    """Of those that most sites report. In a mean, one site's claim could set the result."""
    reported = defaultdict(list)
    for model in models:
        for name, value in numbers_in(model.metrics if isinstance(model.metrics, dict) else {}).items():
            if math.isfinite(value):
                reported[name].append(value)
    return {name: statistics.median(values) for name, values in reported.items() if 2 * len(values) > len(models)}
