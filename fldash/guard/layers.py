"""The model for defenses that read its layers but never run it. A state dict has all that those need."""

from typing import Any, NoReturn

import torch

from fldash.core.errors import InputError, Problem
from fldash.defenses import ServerContext
from fldash.guard.model import GlobalModel
from fldash.models import Network, Weights


class Outline(Network):
    def __init__(self) -> None:
        self.shapes = {}

    def _cannot_run(self, *_: Any, **__: Any) -> NoReturn:
        how = "Pass context=fldash.ServerContext(model, inputs, labels)."
        raise InputError(Problem("context", f"This defense runs the model. {how}"))

    initial = logits = cohort = cohort_size = activations = _cannot_run


def outline_context() -> ServerContext:
    return ServerContext(Outline(), [], [])


def show_model(context: ServerContext, model: GlobalModel) -> None:
    """Bring the context up to this round's model: its layers, or the statistics with which updates are tried out."""
    network = context.network
    if isinstance(network, Outline):
        network.shapes = {str(slot.key): torch.Size(slot.shape) for slot in model.trained_slots}
    elif network.has_buffers:
        # A state dict leaves out the buffers that are not persistent; those keep the context's values.
        kept = network.named(Weights(model.params.float(), context.buffers))
        sent = {str(slot.key): values for slot, values in zip(model.buffer_slots, model.buffers, strict=True)}
        context.buffers = network.from_named(kept | sent).buffers
