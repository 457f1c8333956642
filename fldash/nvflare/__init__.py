"""Any defense as an NVFlare aggregator, which the dashboard can watch."""

from importlib.util import find_spec

if find_spec("nvflare") is None:
    raise ModuleNotFoundError('fldash.nvflare needs NVFlare. Run: pip install ".[nvflare]"', name="nvflare")

from fldash.nvflare.aggregator import GuardAggregator

__all__ = ["GuardAggregator"]
