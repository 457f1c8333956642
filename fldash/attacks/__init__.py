"""Attacks, and the faults of honest clients."""

from fldash.attacks.base import Attack, Member, Probe, Rows, Turn
from fldash.core import registry

__all__ = ["Attack", "Member", "Probe", "Rows", "Turn"]

registry.add_package(__name__)
