"""What clients compute in a round."""

from fldash.core import registry
from fldash.training.base import Job, Sent, Steering, Training, Work

__all__ = ["Job", "Sent", "Steering", "Training", "Work"]

registry.add_package(__name__)
