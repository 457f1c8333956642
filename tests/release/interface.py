"""What fldash offers to programs, as a set of lines. A later release must offer every line of an earlier one."""

import inspect
import json
import re
from importlib import import_module
from pathlib import Path

import typer

import fldash
from fldash import catalog
from fldash.cli import app
from fldash.core.parameters import parameters_of
from fldash.presets import preset_names
from tests.helpers import ROOT

FOLDER = Path(__file__).parent
CALLS = {
    "fldash": [
        *("Dataset", "ServerContext", "load_run", "make_defense", "simulate"),
        *(f"Experiment.{name}" for name in ("load", "preset", "parse", "changed", "to_dict", "to_toml")),
        *("Attack.poison", "Attack.forge", "Defense.apply", "ModuleModel.module", "DataSource.read"),
    ],
    "fldash.flower": ["DefenseStrategy", "DefenseStrategy.start"],
    "fldash.home": ["home"],
    "fldash.runs": ["open_library"],
}


def _python():
    yield from (f"name fldash.{name}" for name in fldash.__all__ if getattr(fldash, name))
    calls = {"defend": fldash.make_defense("median")}
    for module, names in CALLS.items():
        for name in names:
            target = import_module(module)
            for part in name.split("."):
                target = getattr(target, part)
            calls[f"{module}.{name}"] = target
    for name, call in calls.items():
        yield f"call {name}"
        for place, argument in enumerate(inspect.signature(call).parameters.values()):
            position = f" at {place}" if argument.kind is argument.POSITIONAL_OR_KEYWORD else ""
            default = "" if argument.default is argument.empty else f" = {argument.default!r}"
            yield f"argument {name} {argument.name}{position}{default}"


def _commands(command, path):
    yield f"command {path}"
    for parameter in command.params:
        for spelling in parameter.opts if parameter.param_type_name == "option" else ["<argument>"]:
            yield f"flag {path} {spelling}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _flat(prefix, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flat(f"{prefix}.{key}", inner)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for place, inner in enumerate(value):
            yield from _flat(f"{prefix}.{place}", inner)
    else:
        yield f"{prefix} = {json.dumps(value)}"


def _settings():
    owners = {"experiment": fldash.Experiment} | {f"{one.kind} {one.name}": one for one in catalog.methods()}
    for owner, settings in owners.items():
        yield f"method {owner}"
        for name, parameter in parameters_of(settings).items():
            yield from _flat(f"key {owner} {name}", parameter.default)
            choices = fldash.Trigger.registered() if parameter.type is fldash.Trigger else parameter.choices
            yield from (f"choice {owner} {name} {choice}" for choice in choices)


def offered():
    pages = re.findall(r'"pages/(\w+)\.py"', (ROOT / "app.py").read_text())
    return {
        *_python(),
        *_commands(typer.main.get_command(app), "fldash"),
        *_settings(),
        *(f"preset {name}" for name in preset_names()),
        *(f"page /{name}" for name in pages),
    }


def json_keys(document, prefix=""):
    """The dotted keys of a JSON document, with a list's entries pooled."""
    if isinstance(document, list):
        return {key for entry in document for key in json_keys(entry, prefix)}
    if not isinstance(document, dict):
        return set()
    return {found for key, value in document.items() for found in {prefix + key, *json_keys(value, f"{prefix}{key}.")}}
