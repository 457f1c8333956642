"""Models, each seen as one flat vector of parameters."""

from fldash.core import registry
from fldash.models.base import Batch, Cohort, Model, Network, Weights
from fldash.models.module import ModuleModel, ModuleNetwork

__all__ = ["Batch", "Cohort", "Model", "ModuleModel", "ModuleNetwork", "Network", "Weights"]

registry.add_package(__name__)
