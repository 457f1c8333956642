"""The aggregator, called as NVFlare's workflows call it. tests/integration runs it in NVFlare's simulator."""

import numpy as np
import pytest
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import ReservedKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils

import fldash
from fldash.nvflare import GuardAggregator
from fldash.reports.snippet import nvflare_snippet
from fldash.runs.launch import launch
from tests.guard.federation import SITES, batch_norm_model
from tests.helpers import HOSTILE_NAME, small


def arrays(value):
    return {"w": np.full(3, value, np.float32), "bn.running_var": np.full(1, value, np.float32)}


def send_out(aggregator, params):
    context = FLContext()
    context.set_prop(AppConstants.TRAIN_SHAREABLE, FLModelUtils.to_shareable(FLModel(params=params, total_rounds=2)))
    aggregator.reset_stats()
    aggregator.handle_event(AppEventType.BEFORE_TRAIN_TASK, context)
    return context


@pytest.mark.parametrize("workflow", ["FedAvg", "ScatterAndGather"])
@pytest.mark.parametrize(("kind", "other"), [(ParamsType.FULL, ParamsType.DIFF), (ParamsType.DIFF, ParamsType.FULL)])
def test_models_or_differences_give_the_median_under_the_sites_true_names(workflow, kind, other):
    aggregator, params = GuardAggregator("median", record="Hospitals"), arrays(1)
    for round in (1, 2):
        context = send_out(aggregator, params)
        for site, step in {"Basel": 1, "Lyon": 2, "Oslo": 90, "Porto": 5}.items():
            sent = arrays(step + (params["w"][0] if kind == ParamsType.FULL else 0))
            model = FLModel(other if site == "Porto" else kind, sent, metrics={"f1": step + round})
            if workflow == "FedAvg":
                model.meta["client_name"] = site
                aggregator.accept_model(model)
            else:
                model.meta["client_name"] = "Somebody else"
                message = FLModelUtils.to_shareable(model)
                message.set_peer_props({ReservedKey.IDENTITY_NAME: site})
                aggregator.accept(message, context)
        params = FLModelUtils.from_shareable(aggregator.aggregate(context)).params
    aggregator.handle_event(EventType.END_RUN, context)
    np.testing.assert_equal(params, arrays(5))
    run = fldash.load_run(1)
    assert (run.status, run.evidence.query("reason == 'invalid'")["name"].tolist()) == ("finished", ["Porto"] * 2)
    assert run.metrics["f1"].tolist()[0] == 5.5  # sites test a round's model when they are next sent it


@pytest.mark.parametrize("defense", ["flame", "fltrust"])
def test_the_snippet_makes_a_recipe_with_the_same_defense(store, defense):
    simulated = launch(store, small(name=HOSTILE_NAME, defense=defense))
    given = {"model": batch_norm_model(), "sites": SITES, "train_on_clean_samples": print}
    exec(nvflare_snippet(simulated).code, given)
    aggregator = given["recipe"].aggregator
    assert (aggregator.defense, aggregator.record) == (simulated.experiment["defense"], HOSTILE_NAME)
