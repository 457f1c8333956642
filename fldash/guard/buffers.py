"""Telling a model's parameters from its buffers, such as batch norm's running statistics."""

import re
from collections.abc import Collection, Sequence

from fldash.core.errors import InputError, Problem
from fldash.guard.arrays import Key, Slot, quoted
from fldash.models import Network

VARIANCES = ("running_var", "moving_variance")
STATISTICS = ("running_mean", "moving_mean", *VARIANCES)
"""PyTorch's names, and those of Keras."""
NAMELESS = (
    "The model's arrays have no names, so buffers such as batch norm's running variance cannot be told apart from "
    "parameters. They would be clipped and get noise, which can make a variance negative. Send the arrays under their "
    "names, as in a state dict, or list the buffers' places, as in buffers=[4, 5]. If there are none, pass buffers=[]."
)


def _last_name(key: Key) -> str:
    """Of "block.bn.running_var", and of "block/bn/moving_variance:0"."""
    return re.split(r"[./]", str(key))[-1].partition(":")[0]


def is_variance(key: Key) -> bool:
    return _last_name(key) in VARIANCES


def are_nameless(slots: Sequence[Slot]) -> bool:
    return all(str(slot.key).removeprefix("arr_").isdecimal() for slot in slots)


def trained_keys(slots: Sequence[Slot], buffers: Collection[Key], network: Network | None) -> list[Key]:
    """The arrays that make up an update. With a network they are in its order, since rows are loaded into it."""
    listed, present = set(map(str, buffers)), {str(slot.key): slot for slot in slots}
    if absent := listed - present.keys():
        raise InputError(Problem("buffers", f"The model has no array {quoted(min(absent))}."))
    if network is None:
        floats = [slot.key for slot in slots if slot.torch_dtype.is_floating_point]
        return [key for key in floats if str(key) not in listed and _last_name(key) not in STATISTICS]
    for key, shape in network.shapes.items():
        if key not in present or present[key].shape != list(shape):
            how = "Send the state dict of the same model."
            raise InputError(Problem("context", f"The arrays lack its model's '{key}' {tuple(shape)}. {how}"))
    if odd := present.keys() - {*network.shapes, *network.buffer_names, *listed}:
        message = f"Its model does not train '{min(odd)}'. If that is a frozen parameter, list it in buffers."
        raise InputError(Problem("context", message))
    return list(network.shapes)
