"""Convolutional networks for images."""

from typing import Annotated

from pydantic import Field
from torch import nn

from fldash.errors import InputError, Problem
from fldash.models.module import ModuleModel

KERNEL = 5


def _image_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) != 3:
        raise InputError(
            Problem("model.name", "This model needs images, and the data is a table. Use mlp or logistic.")
        )
    return shape


class Cnn(ModuleModel):
    """A small convolutional network: 5 x 5 convolutions, each followed by pooling, then one hidden layer."""

    name = "cnn"
    title = "Convolutional network (CNN)"
    built_in = True

    channels: list[Annotated[int, Field(ge=1, le=4096)]] = Field(
        [8, 16], min_length=1, max_length=6, title="Channels", description="The width of each convolution."
    )
    hidden: int = Field(64, ge=1, le=1_000_000, title="Hidden layer", description="The width of the hidden layer.")

    def module(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        depth, height, width = _image_shape(shape)
        layers: list[nn.Module] = []
        for channels in self.channels:
            # Small images are padded, or nothing would be left of them.
            padding = KERNEL // 2 if min(height, width) <= 2 * KERNEL else 0
            height, width = ((side + 2 * padding - KERNEL + 1) // 2 for side in (height, width))
            # Pooling before the ReLU gives the same values from a quarter of the work.
            layers += [nn.Conv2d(depth, channels, KERNEL, padding=padding), nn.MaxPool2d(2), nn.ReLU()]
            depth = channels
        if min(height, width) < 1:
            raise InputError(Problem("model.channels", "These images are too small for so many convolutions."))
        head = [nn.Linear(depth * height * width, self.hidden), nn.ReLU(), nn.Linear(self.hidden, classes)]
        return nn.Sequential(*layers, nn.Flatten(), *head)
