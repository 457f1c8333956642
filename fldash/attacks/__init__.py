"""Attacks, and the faults of honest clients."""

from fldash.attacks.base import Attack, Member, Probe, Rows, Turn
from fldash.method import register_all

__all__ = ["Attack", "Member", "Probe", "Rows", "Turn"]

register_all(__name__)
