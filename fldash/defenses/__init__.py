"""Defenses: recipes of stages that turn a round's updates into one, and say why."""

from fldash.defenses.base import Defense, Stage
from fldash.defenses.defender import Defender, make_defense
from fldash.defenses.server import ServerContext
from fldash.defenses.verdict import Verdict
from fldash.method import register_all

__all__ = ["Defender", "Defense", "ServerContext", "Stage", "Verdict", "make_defense"]

register_all(__name__)
