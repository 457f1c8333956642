"""See, measure and choose defenses against poisoned federated learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fldash.attacks import Attack
    from fldash.data import Dataset, DataSource
    from fldash.defenses import Defense, ServerContext, Verdict, make_defense
    from fldash.errors import InputError
    from fldash.experiment import Experiment
    from fldash.models import ModuleModel
    from fldash.runs.export import load_run
    from fldash.simulation import RoundRecord, simulate

__all__ = [
    "Attack",
    "DataSource",
    "Dataset",
    "Defense",
    "Experiment",
    "InputError",
    "ModuleModel",
    "RoundRecord",
    "ServerContext",
    "Verdict",
    "load_run",
    "make_defense",
    "simulate",
]

# Loaded on first use: importing torch takes seconds, and commands that only read stored runs do not need it.
_MODULES = {
    "Attack": "attacks",
    "DataSource": "data",
    "Dataset": "data",
    "Defense": "defenses",
    "ModuleModel": "models",
    "Experiment": "experiment",
    "InputError": "errors",
    "RoundRecord": "simulation",
    "ServerContext": "defenses",
    "Verdict": "defenses",
    "load_run": "runs.export",
    "make_defense": "defenses",
    "simulate": "simulation",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fldash' has no attribute {name!r}")
    return getattr(import_module(f"fldash.{_MODULES[name]}"), name)
