"""What clients compute in a round."""

from fldash.training import local_sgd
from fldash.training.base import Job, Sent, Steering, Training, Work

__all__ = ["Job", "Sent", "Steering", "Training", "Work", "local_sgd"]
