"""Defenses: recipes of stages that turn a round's updates into one, and say why."""

from fldash.core import registry
from fldash.defenses.base import Defense, Stage
from fldash.defenses.defender import Defender, make_defense
from fldash.defenses.server import ServerContext
from fldash.defenses.verdict import Verdict

__all__ = ["Defender", "Defense", "ServerContext", "Stage", "Verdict", "make_defense"]

registry.add_package("fldash.defenses.rules")
