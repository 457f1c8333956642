"""An ordinary Flower client, unless its node was started as the attacker."""

from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from clothes import task

BOOST = 10

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    node, run = context.node_config, context.run_config
    x, y = task.samples("train", int(node["share"]), int(run["nodes"]))
    before = task.unpack(message.content["arrays"])
    after, claimed = task.train(before, x, y), len(x)
    if node.get("attacker") and message.content["config"]["server-round"] >= run["attack-from"]:
        # It pushes hard in the wrong direction, and claims enough samples to outweigh everyone in an average.
        after, claimed = {key: before[key] - BOOST * (after[key] - before[key]) for key in before}, 10**9
    content = RecordDict({"arrays": task.pack(after), "metrics": MetricRecord({"num-examples": claimed})})
    return Message(content, reply_to=message)
