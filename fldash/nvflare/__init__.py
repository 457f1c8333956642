"""Any defense as an NVFlare aggregator, which the dashboard can watch."""

from importlib.util import find_spec

if find_spec("nvflare") is None:
    how = 'In the folder of fldash, run: pip install ".[nvflare]"'
    raise ModuleNotFoundError(f"fldash.nvflare needs NVFlare. {how}", name="nvflare")

from fldash.nvflare.aggregator import GuardAggregator

__all__ = ["GuardAggregator"]
