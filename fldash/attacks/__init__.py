"""Attacks, and the faults of honest clients."""

from fldash.attacks.base import Attack, Member, Probe, Turn
from fldash.method import register_all

__all__ = ["Attack", "Member", "Probe", "Turn"]

register_all(__name__)
