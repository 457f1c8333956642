"""The global model of a round. It says what a reply must look like, and turns one into a row."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import torch
from torch import Tensor

from fldash.core.errors import InputError, Problem
from fldash.guard import arrays
from fldash.guard.arrays import Key, Slot, Unusable, quoted
from fldash.guard.buffers import is_variance, trained_keys
from fldash.kernels.geometry import LARGEST_NORM, norm
from fldash.models import Network

NOT_FINITE = "it held values that are not finite, or do not fit the model's types"
Buffers = list[Tensor]
"""In the order of `GlobalModel.buffer_slots`, in types that lose nothing and can be saved."""


@dataclass(frozen=True)
class GlobalModel:
    """It shares no memory with the user's arrays, so it can be kept."""

    container: str
    slots: list[Slot]
    trained: list[Key]
    params: Tensor
    buffers: Buffers

    @classmethod
    def of(cls, state: Any, buffers: Collection[Key], network: Network | None, order: list[Key]) -> Self:
        """`order` is that of earlier rounds. The defense's memory would be scrambled by another."""
        try:
            named = arrays.by_key(state)
            found = {key: arrays.read(named, key) for key in named}
        except Unusable as cause:
            raise InputError(Problem("model", f"It cannot be used, because {cause}.")) from None
        if odd := [key for key in found if not isinstance(key, Key)]:
            raise InputError(Problem("model", f"Its arrays must be named by text; got {odd[0]!r}."))
        slots = [slot for _, slot in found.values()]
        trained = trained_keys(slots, buffers, network)
        trained = order if set(order) == set(trained) else trained
        tensors = [found.pop(key)[0] for key in trained]
        # Half precision would overflow in the distances.
        dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors], torch.float32)
        params = torch.cat([torch.empty(0, dtype=dtype), *(tensor.flatten().to(dtype) for tensor in tensors)])
        if not (len(params) and _is_sound(params)):
            raise InputError(Problem("model", "It needs floating-point parameters, all of them finite."))
        own_buffers = [_wide(tensor).clone() for tensor, _ in found.values()]
        return cls(arrays.container_of(state), slots, trained, params, own_buffers)

    @cached_property
    def trained_slots(self) -> list[Slot]:
        by_key = {slot.key: slot for slot in self.slots}
        return [by_key[key] for key in self.trained]

    @cached_property
    def buffer_slots(self) -> list[Slot]:
        trained = set(self.trained)
        return [slot for slot in self.slots if slot.key not in trained]

    def _split(self, flat: Tensor) -> list[Tensor]:
        return list(flat.split([math.prod(slot.shape) for slot in self.trained_slots]))

    def named(self) -> dict[Key, Tensor]:
        """Views of its numbers, in their wide types."""
        slots, tensors = [*self.trained_slots, *self.buffer_slots], [*self._split(self.params), *self.buffers]
        return {slot.key: tensor.reshape(slot.shape) for slot, tensor in zip(slots, tensors, strict=True)}

    def state(self) -> Any:
        """A fresh copy, in the structure, types and devices in which it came."""
        named = self.named()
        return arrays.packed(self.container, {slot.key: slot.filled(named[slot.key]) for slot in self.slots})

    def read(self, reply: Any, row: Tensor, *, is_update: bool = False) -> Buffers:
        """Write a reply's update into `row`, and return its buffers. Raises `Unusable`."""
        named = arrays.by_key(reply)
        expected = {slot.key for slot in self.slots}
        if missing := [slot.key for slot in self.slots if slot.key not in named]:
            raise Unusable(f"it lacked {quoted(missing[0])}")
        if extra := [key for key in named if key not in expected]:
            raise Unusable(f"it held {quoted(extra[0])}, which the model lacks")
        for slot, start, part in zip(self.trained_slots, self._split(self.params), self._split(row), strict=True):
            values = _shaped_like(named, slot).to(slot.torch_dtype).flatten().to(row.dtype)
            if is_update:
                part.copy_(values)
            else:
                torch.sub(values, start, out=part)
        if not _is_sound(row):
            raise Unusable(NOT_FINITE)
        pairs = zip(self.buffer_slots, self.buffers, strict=True)
        return [_checked_buffer(_shaped_like(named, slot), slot, sent, is_update) for slot, sent in pairs]

    def moved(self, step: Tensor, buffers: Buffers) -> Self | None:
        """The next model, or None if its numbers would overflow. It takes `step` over."""
        params = step.add_(self.params)
        for slot, part in zip(self.trained_slots, self._split(params), strict=True):
            if slot.torch_dtype != params.dtype:
                part.copy_(part.to(slot.torch_dtype))
        fitted = [_fitted(values, slot) for values, slot in zip(buffers, self.buffer_slots, strict=True)]
        return replace(self, params=params, buffers=fitted) if _is_sound(params) else None

    def to_state(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in ("container", "slots", "trained", "params", "buffers")}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return replace(cls(**state), slots=[Slot(*slot) for slot in state["slots"]])


def _is_sound(vector: Tensor) -> bool:
    return norm(vector) <= LARGEST_NORM


def _wide(tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point():
        return tensor.long()
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _fitted(values: Tensor, slot: Slot) -> Tensor:
    return _wide((values if slot.torch_dtype.is_floating_point else values.round()).to(slot.torch_dtype))


def _shaped_like(named: Mapping[Key, Any], slot: Slot) -> Tensor:
    tensor, found = arrays.read(named, slot.key)
    if found.shape != slot.shape:
        raise Unusable(f"{quoted(slot.key)} had the shape {tuple(found.shape)}, and not {tuple(slot.shape)}")
    return tensor


def _checked_buffer(tensor: Tensor, slot: Slot, sent: Tensor, is_update: bool) -> Tensor:
    values = _wide(tensor)
    if is_update:
        values = torch.where(sent.isfinite(), sent + values, sent)
    cast = _wide(values.to(slot.torch_dtype))
    # A buffer may be infinite by design, as an attention mask is.
    fits = cast.isfinite() | (cast == sent) if slot.torch_dtype.is_floating_point else cast == values
    if not fits.all():
        raise Unusable(NOT_FINITE)
    if is_variance(slot.key) and (cast < 0).any():
        raise Unusable(f"{quoted(slot.key)} is a variance, and was below 0")
    return cast
