"""Flower's named arrays as the flat rows that a defense takes, and back."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from flwr.app import Array, ArrayRecord

from fldash.core.errors import InputError, Problem
from fldash.defenses import ServerContext
from fldash.kernels import order
from fldash.kernels.geometry import LARGEST_NORM, norm
from fldash.models import Network, Weights

BATCH_NORM_STATISTICS = ("running_mean", "running_var")
NUMBERS = "biuf"
"""NumPy's kinds of real numbers."""


class Unusable(Exception):
    """A reply cannot be used. The text goes after "because"."""


class Flat(NamedTuple):
    params: np.ndarray
    buffers: np.ndarray


class GlobalModel:
    """The arrays that a round began with. They say what a reply must look like."""

    def __init__(self, record: ArrayRecord, buffers: Collection[str], network: Network | None) -> None:
        self.arrays = {key: array.numpy() for key, array in record.items()}
        if odd := [key for key, array in self.arrays.items() if array.dtype.kind not in NUMBERS]:
            raise InputError(Problem("initial_arrays", f"'{odd[0]}' does not hold real numbers."))
        if absent := [key for key in buffers if key not in self.arrays]:
            raise InputError(Problem("buffers", f"The model has no array '{absent[0]}'."))
        self.trained = self._keys_of(network, buffers) if network else self._keys_by_name(buffers)
        self._buffers = [key for key in self.arrays if key not in self.trained]
        # Half precision would overflow in the distances.
        self._dtype = np.result_type(np.float32, *(self.arrays[key].dtype for key in self.trained))
        self.params = self._flat(self.arrays).params
        if not (self.params.size and _is_sound(self.params)):
            message = "The model needs floating-point parameters, all of them finite."
            raise InputError(Problem("initial_arrays", message))

    def _keys_by_name(self, buffers: Collection[str]) -> list[str]:
        return [
            key
            for key, array in self.arrays.items()
            if array.dtype.kind == "f" and key not in buffers and key.rpartition(".")[2] not in BATCH_NORM_STATISTICS
        ]

    def _keys_of(self, network: Network, buffers: Collection[str]) -> list[str]:
        """In the network's order, since the defense loads rows into it."""
        for key, shape in network.shapes.items():
            if key not in self.arrays or self.arrays[key].shape != tuple(shape):
                how = "Send ArrayRecord(model.state_dict()) of the same model."
                raise InputError(Problem("context", f"The arrays lack its model's '{key}' {tuple(shape)}. {how}"))
        if odd := self.arrays.keys() - {*network.shapes, *network.buffer_names, *buffers}:
            message = f"Its model does not train '{min(odd)}'. If that is a frozen parameter, list it in buffers."
            raise InputError(Problem("context", message))
        return list(network.shapes)

    def _flat(self, arrays: dict[str, np.ndarray]) -> Flat:
        def joined(keys: list[str], dtype: np.dtype) -> np.ndarray:
            return np.concatenate([np.empty(0, dtype), *(arrays[key].ravel() for key in keys)], dtype=dtype)

        return Flat(joined(self.trained, self._dtype), joined(self._buffers, np.dtype(np.float64)))

    def lend_buffers(self, context: ServerContext) -> None:
        """Let the defense try updates out with this round's statistics."""
        network = context.network
        if network.has_buffers:
            # A state dict leaves out the buffers that are not persistent; those keep the context's values.
            kept = network.named(Weights(torch.from_numpy(self.params).float(), context.buffers))
            sent = {key: torch.from_numpy(self.arrays[key]) for key in self._buffers}
            context.buffers = network.from_named(kept | sent).buffers

    def read(self, record: ArrayRecord) -> Flat:
        """A trained model as its update and its buffers. Raises `Unusable`."""
        if record.keys() != self.arrays.keys():
            raise Unusable("its arrays were not named like the model's")
        params, buffers = self._flat({key: _like(sent, record[key]) for key, sent in self.arrays.items()})
        with np.errstate(over="ignore"):
            params -= self.params
        if not _is_sound(params):
            raise Unusable("its update was too large to compute with")
        return Flat(params, buffers)

    def moved(self, step: np.ndarray, buffers: list[np.ndarray]) -> dict[str, np.ndarray] | None:
        """The next model, with the median of the buffers; None if its numbers would overflow."""
        with np.errstate(over="ignore", invalid="ignore"):
            arrays = self.arrays | self._split(self.params + step, self.trained)
        if buffers and buffers[0].size:
            arrays |= self._split(order.median(torch.from_numpy(np.stack(buffers))).numpy(), self._buffers)
        return arrays if _is_sound(self._flat(arrays).params) else None

    def _split(self, flat: np.ndarray, keys: list[str]) -> dict[str, np.ndarray]:
        arrays = {}
        ends = np.cumsum([self.arrays[key].size for key in keys])
        for key, values in zip(keys, np.split(flat, ends)[:-1], strict=True):
            sent = self.arrays[key]
            arrays[key] = (values if sent.dtype.kind == "f" else values.round()).astype(sent.dtype).reshape(sent.shape)
        return arrays


def _is_sound(vector: np.ndarray) -> bool:
    return norm(torch.from_numpy(vector)) <= LARGEST_NORM


def _like(sent: np.ndarray, array: Array) -> np.ndarray:
    """The values in the type of those sent. The shape that an `Array` declares is not trusted."""
    try:
        values = array.numpy()
    except Exception as error:  # the bytes are a stranger's, and NumPy's reader fails in many ways
        raise Unusable("one of its arrays could not be read") from error
    if not isinstance(values, np.ndarray) or values.dtype.kind not in NUMBERS or values.shape != sent.shape:
        raise Unusable("one of its arrays had the wrong shape or type")
    with np.errstate(over="ignore", invalid="ignore"):
        cast = values.astype(sent.dtype, copy=False)
    # A buffer may be infinite by design, as an attention mask is.
    fits = np.isfinite(cast) | (cast == sent) if sent.dtype.kind == "f" else cast == values
    if not fits.all():
        raise Unusable("it held values that are not finite, or do not fit the model's types")
    return cast
