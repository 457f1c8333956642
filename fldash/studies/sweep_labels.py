"""Names for the values along a sweep's axes."""

from typing import Any

from fldash.core.method import Method
from fldash.core.parameters import parameters_of

METHOD_KEYS = ("defense", "attacks", "data", "model", "training", "partition", "name")


def is_attacker_count(key: str) -> bool:
    return key.startswith("attacks.") and key.endswith(".clients")


def axis_labels(key: str, values: list[Any], *, counted: bool = True) -> list[str]:
    """One label for each value. Without `counted`, values that differ only in the number of attackers share theirs."""
    setting = key.rpartition(".")[2]
    if is_attacker_count(key):
        return [f"{value} attacker{'' if value == 1 else 's'}" if counted else "" for value in values]
    if setting in METHOD_KEYS:
        labels = [_method_label(value, values, counted) for value in values]
    else:
        labels = [f"{setting.replace('_', ' ')} {value}" for value in values]
    # Two values under one label would be pooled as if they were seeds.
    return [
        f"{label} #{labels[: place + 1].count(label)}" if counted and labels.count(label) > 1 else label
        for place, label in enumerate(labels)
    ]


def _method_label(value: Any, peers: list[Any], counted: bool) -> str:
    """Its title, and the settings that tell it from others of its name."""
    if isinstance(value, list):
        others = [entry for peer in peers if isinstance(peer, list) and len(peer) == len(value) for entry in peer]
        return ", ".join(_method_label(entry, others, counted) for entry in value) or "No attack"
    settings, *others = (entry if isinstance(entry, dict) else {"name": entry} for entry in (value, *peers))
    method = Method.registered().get(str(settings.get("name")))
    if method is None:
        return ", ".join(f"{key} {item}" for key, item in value.items()) if isinstance(value, dict) else str(value)
    if isinstance(settings.get("stages"), list):
        return " + ".join(_method_label(stage, [], counted) for stage in settings["stages"])

    namesakes = [other for other in others if other.get("name") == settings["name"]]
    parameters = parameters_of(method)
    details = ", ".join(
        f"{parameters[key].title.lower()} {item}"
        for key, item in settings.items()
        if key in parameters.keys() - {"clients", "sites"} and any(other.get(key) != item for other in namesakes)
    )
    label = f"{method.title} ({details})" if details else method.title
    if isinstance(settings.get("sites"), list):
        return f"{label} at {', '.join(map(str, settings['sites']))}"
    return f"{settings['clients']} × {label}" if counted and "clients" in settings else label
