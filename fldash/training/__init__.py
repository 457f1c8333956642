"""What clients compute in a round."""

from fldash.method import register_all
from fldash.training.base import Job, Sent, Steering, Training, Work

__all__ = ["Job", "Sent", "Steering", "Training", "Work"]

register_all(__name__)
