"""Any defense as a Flower strategy, which the dashboard can watch."""

from importlib.util import find_spec

if find_spec("flwr") is None:
    raise ModuleNotFoundError(
        'fldash.flower needs Flower. In the folder of fldash, run: pip install ".[flower]"', name="flwr"
    )

from fldash.flower.strategy import DefenseStrategy

__all__ = ["DefenseStrategy"]
