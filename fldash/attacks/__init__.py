"""Attacks, and the faults of honest clients."""

from fldash.attacks import backdoors, faults, labels, messages
from fldash.attacks.base import Attack, Member, Probe, Turn

__all__ = ["Attack", "Member", "Probe", "Turn", "backdoors", "faults", "labels", "messages"]
