"""Any defense as a Flower strategy, which the dashboard can watch."""

from importlib.util import find_spec

if find_spec("flwr") is None:
    raise ModuleNotFoundError('fldash.flower needs Flower. Install it with: pip install "fldash[flower]"', name="flwr")

from fldash.flower.strategy import DefenseStrategy

__all__ = ["DefenseStrategy"]
