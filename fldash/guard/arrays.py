"""A user's state dict or list as CPU tensors, and back into the form in which it came."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Key = str | int
"""An array's name, or its place in a list."""
REAL_TYPES = {torch.bool, torch.bfloat16, torch.float16, torch.float32, torch.float64} | {
    getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
}
CONTAINERS = {"OrderedDict": OrderedDict, "dict": dict, "tuple": tuple, "list": list}


class Unusable(Exception):
    """A reply cannot be used. The text goes after "because"."""


class Slot(NamedTuple):
    """All that is needed to make one array again from its numbers."""

    key: Key
    shape: list[int]
    dtype: str
    device: str | None
    """None for a NumPy array."""

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)

    def filled(self, values: Tensor) -> Any:
        tensor = values.reshape(self.shape).to(self.device or "cpu", self.torch_dtype, copy=True)
        return tensor if self.device else tensor.numpy()


def by_key(state: Any) -> Mapping[Key, Any]:
    if isinstance(state, Mapping):
        return state
    if isinstance(state, list | tuple):
        return dict(enumerate(state))
    raise Unusable(f"it was a {type(state).__name__}, and not a state dict or a list of arrays")


def container_of(state: Any) -> str:
    return next((name for name, kind in CONTAINERS.items() if isinstance(state, kind)), "dict")


def packed(container: str, arrays: dict[Key, Any]) -> Any:
    return CONTAINERS[container](arrays.values() if container in ("list", "tuple") else arrays)


def read(arrays: Mapping[Key, Any], key: Key) -> tuple[Tensor, Slot]:
    """The tensor may share the user's memory."""
    try:
        value = arrays[key]
        if torch.is_tensor(value):
            tensor, device = value.detach().cpu(), str(value.device)
        else:
            array = np.asarray(value)
            tensor, device = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"])), None
    except Exception as error:  # a reply is a stranger's, and can fail to be an array in many ways
        raise Unusable(f"{quoted(key)} could not be read as an array of numbers") from error
    if tensor.dtype not in REAL_TYPES or tensor.is_nested or tensor.layout != torch.strided:
        raise Unusable(f"{quoted(key)} did not hold plain real numbers")
    return tensor, Slot(key, list(tensor.shape), str(tensor.dtype).removeprefix("torch."), device)


def quoted(key: object) -> str:
    return f"array {key}" if isinstance(key, int) else repr(str(key)[:80])
