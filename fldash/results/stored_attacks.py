"""A stored run's attacks, as far as they can be told without the code that made them."""

from dataclasses import dataclass
from typing import Any

from fldash.core.errors import InputError
from fldash.runs import Run


@dataclass(frozen=True)
class StoredAttack:
    title: str
    idea: str
    role: str
    family: str
    is_targeted: bool
    """Whether it wants certain answers, and has a success rate."""
    is_trigger: bool
    is_measured: bool
    """False if it may have an aim that was not tested."""
    label: str
    """Its title, numbered where one comes twice."""
    settings: dict[str, Any]
    active_rounds: range
    """Empty if it never starts, or stays silent."""

    @property
    def clients(self) -> int:
        return self.settings["clients"]

    @property
    def is_hostile(self) -> bool:
        """Whether it means harm, and acts in some round."""
        return self.role == "attacker" and bool(self.active_rounds)


def attacks_of(run: Run) -> list[StoredAttack]:
    titles = [about["title"] for about in run.about["attacks"]]
    attacks = []
    for number, about in enumerate(run.about["attacks"]):
        title = about["title"]
        label = title if titles.count(title) == 1 else f"{title} {titles[: number + 1].count(title)}"
        settings = run.experiment["attacks"][number]
        is_silent = run.experiment["attack_free"] and about["role"] == "attacker"
        last = 0 if is_silent else min(settings.get("end", run.rounds_total), run.rounds_total)
        active_rounds = range(settings["start"], last + 1, settings["period"])
        if "is_measured" not in about:
            about = about | {"is_measured": about["is_targeted"] or _was_measured(run, settings)}
        attacks.append(StoredAttack(**about, label=label, settings=settings, active_rounds=active_rounds))
    return attacks


def _was_measured(run: Run, settings: dict[str, Any]) -> bool:
    """Format 1 did not store this. Every built-in attack is measured, and a plug-in must be at hand to say so."""
    if not any(name.startswith("plug-in ") for name in run.versions):
        return True
    from fldash.attacks import Attack  # imports torch

    try:
        return not Attack.parse(settings).needs_probe()
    except InputError:
        return False


def has_attackers(run: Run) -> bool:
    return any(attack.is_hostile for attack in attacks_of(run))


def backdoors_of(run: Run) -> dict[int, StoredAttack]:
    """The attacks with a trigger that start at all, by their place in the list."""
    return {number: attack for number, attack in enumerate(attacks_of(run)) if attack.is_trigger and attack.is_hostile}


def has_sticker(run: Run) -> bool:
    """Whether there is a backdoor to show on a picture."""
    return run.about["is_image"] and bool(backdoors_of(run))


def describe(run: Run) -> str:
    """Such as "Small digits · 4 × Backdoor, 2 × Sign flipping · FLAME"."""
    if not run.has_experiment:
        return f"Recorded from {run.about['recorded_from']} · {run.about['defense']}"
    mix = ", ".join(f"{attack.clients} × {attack.title}" for attack in attacks_of(run)) or "No attack"
    if run.experiment["attack_free"]:
        mix += " (silent)"
    return f"{run.about['data']} · {mix} · {run.about['defense']}"
