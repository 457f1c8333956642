"""`speed_round` in Flower's own simulator, with one client at a time. It plays a round for each line that it reads.

Ray looks for cloud metadata services whatever it is told, so run this only where there is no network but loopback.
"""

import os
import socket
import sys
from functools import cache

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", RAY_USAGE_STATS_ENABLED="0")
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", OMP_NUM_THREADS="1")

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedMedian
from flwr.simulation import run_simulation
from torch import nn

from fldash import Experiment
from fldash.engine.plan import Plan, preflight

ANSWER = "accuracy:"
client, server = ClientApp(), ServerApp()


@cache
def task() -> tuple[Plan, torch.Tensor, torch.Tensor]:
    """Preloaded once in each process, which is the quickest way to feed Flower."""
    plan = preflight(Experiment.preset("speed_round", {"device": "cpu"}))
    return plan, plan.data.inputs(plan.data.train_x), torch.tensor(plan.data.train_y)


def network(arrays: ArrayRecord | None = None) -> nn.Module:
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 10))
    if arrays:
        model.load_state_dict(arrays.to_torch_state_dict())
    return model


@client.train()
def train(message: Message, context: Context) -> Message:
    (plan, x, y), model = task(), network(message.content["arrays"])
    shard, training = (
        torch.tensor(plan.population.shards[context.node_config["partition-id"]]),
        plan.experiment.training,
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=training.lr)
    for rows in shard[torch.randperm(len(shard))].split(training.batch_size)[: training.steps]:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x.index_select(0, rows)), y[rows]).backward()
        optimizer.step()
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(shard)})}
    return Message(RecordDict(content), reply_to=message)


@server.main()
def serve(grid: Grid, _: Context) -> None:
    plan = task()[0]
    x, y = plan.data.inputs(plan.data.test_x), torch.tensor(plan.data.test_y)

    @torch.no_grad()
    def test_and_wait(round: int, arrays: ArrayRecord) -> None:
        if round:
            print(ANSWER, (network(arrays)(x).argmax(1) == y).float().mean().item(), flush=True)
        if round < int(sys.argv[1]):
            sys.stdin.readline()

    strategy = FedMedian(fraction_evaluate=0, min_train_nodes=plan.experiment.clients)
    strategy.start(grid, ArrayRecord(network().state_dict()), int(sys.argv[1]), evaluate_fn=test_and_wait)


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], __doc__
    from benchmarks import flower_simulation as apps  # by name, so that Ray's worker keeps its data

    ray = {"num_cpus": 1, "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": ray}
    run_simulation(apps.server, apps.client, Experiment.preset("speed_round").clients, backend_config=resources)
