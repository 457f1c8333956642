"""A Flower grid whose nodes are functions in this process."""

import numpy as np
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.supercore.task_identity import TaskIdentity

# As large as real ones, which do not fit a signed 64-bit integer.
NODES = [2**63 + 10**17 * number for number in range(12)]


def pack(arrays):
    return ArrayRecord({key: one if isinstance(one, Array) else Array(np.asarray(one)) for key, one in arrays.items()})


def unpack(record):
    return {key: array.numpy() for key, array in record.items()}


def content(arrays=None, count=10, **metrics):
    records = {"metrics": MetricRecord({"num-examples": count, **metrics})}
    return RecordDict(records | ({} if arrays is None else {"arrays": pack(arrays)}))


def start_model():
    return {"w": np.ones((2, 3), np.float32), "b": np.zeros(2, np.float32)}


def trained(node, round, arrays):
    """A step that all honest nodes roughly agree on."""
    rng = np.random.default_rng([node, round])
    return {
        key: (values + rng.normal(0.1, 0.01, values.shape)).astype(values.dtype) if values.dtype.kind == "f" else values
        for key, values in arrays.items()
    }


def honest(node, round, arrays):
    return content(trained(node, round, arrays))


def crashed(*_):
    return Error(0, "crashed")


class Grid:
    """`train` and `evaluate` take (node, round, arrays), and give content or an error, or a list of those."""

    def __init__(self, train=honest, evaluate=lambda *_: [], nodes=NODES[:6]):
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
        self.handlers, self.nodes = {"train": train, "evaluate": evaluate}, nodes

    def get_node_ids(self):
        return self.nodes

    def send_and_receive(self, messages, timeout=None):
        replies = []
        for message in messages:  # in the random order in which Flower sampled them
            round, arrays = message.content["config"]["server-round"], unpack(message.content["arrays"])
            answer = self.handlers[message.metadata.message_type](message.metadata.dst_node_id, round, arrays)
            replies += [Message(one, reply_to=message) for one in (answer if isinstance(answer, list) else [answer])]
        return replies


def but(odd_ones):
    """Honest nodes, but for those given with their own functions."""
    return lambda node, *more: odd_ones.get(node, honest)(node, *more)


def eventful(node, round, arrays):
    """Of seven nodes, the first attacks, the second crashes in round 2, and the last joins in round 3."""
    if node == NODES[0]:
        return content({key: values - 5 for key, values in arrays.items()})
    if (node, round) == (NODES[1], 2):
        return crashed()
    return [] if node == NODES[6] and round < 3 else honest(node, round, arrays)
