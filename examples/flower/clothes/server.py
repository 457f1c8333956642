"""The server. It is never told which node attacks."""

from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp

from clothes import task
from fldash.flower import DefenseStrategy

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    run, (x, y) = context.run_config, task.samples("test")

    def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord:
        return MetricRecord(task.scores(task.unpack(arrays), x, y))

    strategy = DefenseStrategy(
        str(run["defense"]), record="Clothes on Flower", min_train_nodes=int(run["nodes"]), fraction_evaluate=0
    )
    strategy.start(grid, task.pack(task.untrained()), num_rounds=int(run["rounds"]), evaluate_fn=evaluate)
