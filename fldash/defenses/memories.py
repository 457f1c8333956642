"""Where in a defender's state each stage keeps what it remembers."""

from typing import Any


def stage_memories(state: dict[str, Any], names: list[str]) -> list[dict[str, Any]]:
    """Each stage's, to change in place. The key is its name, and `name#2` for the second of that name."""
    stored = state.setdefault("stages", {})
    memories = []
    for position, name in enumerate(names):
        earlier = names[:position].count(name)
        key = f"{name}#{earlier + 1}" if earlier else name
        if key not in stored:
            stored[key] = stored.pop(f"{position}-{name}", {})  # older checkpoints key it by position
        memories.append(stored[key])
    return memories
