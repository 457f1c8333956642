"""What clients compute in a round, and how the server steps."""

from fldash.core import registry
from fldash.training.base import Job, Sent, Served, Setting, Steering, Training, Work
from fldash.training.servers import Server

__all__ = ["Job", "Sent", "Served", "Server", "Setting", "Steering", "Training", "Work"]

registry.add_package(__name__)
