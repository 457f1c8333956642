"""Users' own methods: the files in FLDASH_PLUGINS, and modules that packages offer under `fldash.plugins`."""

import hashlib
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from fldash.method import REGISTRY


@dataclass
class Plugin:
    origin: str
    """A file's path, or an entry point's name."""
    source: bytes = b""
    """What was loaded, which the file may no longer hold."""
    methods: list[type[Any]] = field(default_factory=list)
    error: str | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source).hexdigest()[:12]


_files: dict[Path, Plugin] = {}
_also: list[Path] = []
_lock = threading.RLock()
_loading = False


def use(paths: Iterable[str | Path]) -> list[Plugin]:
    """Load these files too, in place of any given here before. A worker does so for each run."""
    _also[:] = [Path(path).expanduser().resolve() for path in paths]
    refresh()
    return [_files[path] for path in _also]


def refresh() -> list[Plugin]:
    """All plug-ins. A file that has changed is loaded again, so that no long-lived process runs stale code."""
    global _loading
    with _lock:
        if _loading:  # a plug-in may itself build a defense
            return []
        _loading = True
        try:
            listed = filter(None, os.environ.get("FLDASH_PLUGINS", "").split(os.pathsep))
            wanted = {path: _source(path) for path in [*_also, *(Path(one).expanduser().resolve() for one in listed)]}
            for path in [path for path, plugin in _files.items() if plugin.source != wanted.get(path)]:
                for method in _files.pop(path).methods:
                    del REGISTRY[method.kind][method.name]
            installed = _installed()
            _files.update({path: _load_file(path, source) for path, source in wanted.items() if path not in _files})
            return [*installed, *_files.values()]
        finally:
            _loading = False


def problems() -> list[str]:
    return [f"The plug-in {plugin.origin} was not loaded: {plugin.error}" for plugin in refresh() if plugin.error]


def behind(methods: Iterable[object]) -> list[Plugin]:
    """The plug-ins that these methods come from, or inherit from."""
    classes = {base for method in methods for base in type(method).__mro__}
    return [plugin for plugin in [*_installed(), *_files.values()] if classes & set(plugin.methods)]


def _source(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() and os.access(path, os.R_OK) else b""


def _load_file(path: Path, source: bytes) -> Plugin:
    plugin = Plugin(str(path), source)
    if not source:
        plugin.error = "there is no such file, or it is empty."
        return plugin
    module = ModuleType(f"fldash_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    # Python's own import would trust a cached copy whose size and second are the same.
    return _register(plugin, lambda: exec(compile(source, str(path), "exec"), vars(module)))


@cache
def _installed() -> list[Plugin]:
    found = [_register(Plugin(point.name), point.load) for point in entry_points(group="fldash.plugins")]
    for plugin in found:
        plugin.source = b"".join(_source(Path(file)) for file in sorted(set(map(inspect.getfile, plugin.methods))))
    return found


def _register(plugin: Plugin, run: Callable[[], object]) -> Plugin:
    """Run its code, and keep either all its methods or none."""
    import_module("fldash.attacks")  # and with it all built-in methods, so that none is taken for the plug-in's
    before = {kind: dict(methods) for kind, methods in REGISTRY.items()}
    try:
        run()
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == plugin.origin]
        plugin.error = f"{type(error).__name__}: {error}" + (f" (line {lines[-1]})" if lines else "")
    new = [
        one
        for kind, methods in REGISTRY.items()
        for one in methods.values()
        if one not in before.get(kind, {}).values()
    ]
    taken = [one.name for one in new if any(one.name in methods for methods in before.values())]
    if taken and not plugin.error:
        plugin.error = f"the name '{taken[0]}' is taken. Choose another."
    elif not new and not plugin.error:
        plugin.error = "it defines no method. Subclass fldash.Defense or another base, and give the class a name."
    if plugin.error:
        REGISTRY.clear()
        REGISTRY.update(before)
    else:
        plugin.methods = new
    return plugin
