"""The sweep that finds a defense for one data set: each of its sites is compromised in turn."""

from typing import Any

import numpy as np

from fldash.attacks import Attack
from fldash.core import plugins
from fldash.core.errors import InputError
from fldash.core.rng import stream
from fldash.data import Dataset, DataSource
from fldash.defenses import Defense
from fldash.defenses.requirements import planned_attackers, requirements, round_problems
from fldash.results.conclusion import FEWEST_CLIENTS, TOO_FEW

MOST_SITES = 5
CLIENTS_WITHOUT_SITES = 10
SEEDS = 3
MOST_SEEDS = 6
SHORTLIST = (
    "fedavg",
    "median",
    "trimmed_mean",
    "multi_krum",
    "geometric_median",
    "foolsgold",
    "flame",
    "fedmdd",
    "bulwark",
    "bulwark2",
)
AGAINST_ACCURACY: list[dict[str, Any]] = [
    {"name": "sign_flip", "scale": 4},
    {"name": "label_flip", "untargeted": True},
]


def _candidates(clients: int, *, every_defense: bool) -> list[dict[str, Any]]:
    """Those that do not fit so few clients stay in, so that the result says why they are not ranked."""
    own = {method.name for plugin in plugins.refresh() for method in plugin.methods if issubclass(method, Defense)}
    offered = {name: method for name, method in Defense.nestable().items() if method.kind == "defense"}
    found = []
    for name in dict.fromkeys([*SHORTLIST, *(name for name in offered if every_defense or name in own)]):
        method = offered[name]
        if any(field.is_required() for field in method.model_fields.values()):
            continue
        if requirements(method()).server_samples:
            continue  # a server without data of its own cannot run it
        # With few sites, a rule left to itself would plan for no attacker and be a plain average.
        plans_for_none = planned_attackers(method(), clients) == 0 and "f" in method.model_fields
        found.append({"name": name} | ({"f": 1} if plans_for_none else {}))
    return sorted(found, key=lambda values: bool(round_problems(Defense.parse(values), clients)))


def _attacks(data: Dataset) -> list[dict[str, Any]]:
    """A plain backdoor flatters most rules, so one like those that audits find is tried too."""
    # An attacker wants the usual answer for what should get the rare one: "healthy", or "no fraud".
    plain = {"name": "backdoor", "target": int(np.bincount(data.train_y).argmax())}
    trigger = "blend" if data.is_image else "rare_combination"
    disguised = plain | {"trigger": trigger, "poison_fraction": 0.2, "disguises": ["in_range"]}
    return [*AGAINST_ACCURACY, plain, *([] if Attack.parse(disguised).problems(data) else [disguised])]


def _compromised(sizes: np.ndarray) -> list[int]:
    """The largest site, which can do the most harm to an average, and a sample of the others."""
    shuffled = stream(0, "compromised").permutation(len(sizes)).tolist()
    return sorted(list(dict.fromkeys([int(sizes.argmax()), *shuffled]))[:MOST_SITES])


def sweep_for(name: str, *, every_defense: bool = False) -> dict[str, Any]:
    """The values of a sweep file."""
    data = DataSource.parse(name).load()
    attacks = _attacks(data)
    if data.sites and len(data.sites.names) > 1:
        clients, partition = len(data.sites.names), "site"
        if clients < FEWEST_CLIENTS:
            way_out = "To see what would work with more, import the table with no site column."
            raise InputError(f"Two sites are too few to choose a defense for. {TOO_FEW} {way_out}")
        chosen = [data.sites.names[site] for site in _compromised(np.bincount(data.sites.train))]
        mixes = [[attack | {"sites": [site]}] for attack in attacks for site in chosen]
        notes = f"{len(chosen)} of the {clients} sites are compromised, one at a time, in {len(attacks)} ways."
    else:
        clients, partition = CLIENTS_WITHOUT_SITES, "dirichlet"
        mixes = [[attack | {"clients": 2}] for attack in attacks]
        notes = f"This data has no sites, so it is split unevenly among {clients} clients, of which 2 attack."
    return {
        "name": f"Which defense for {name}?",
        "notes": notes,
        "rounds": 20,
        "clients": clients,
        "data": {"name": name, "partition": partition},
        "model": {"name": "mlp", "hidden": [100 if data.is_image else 32]},
        "training": {"steps": 10, "batch_size": 32, "lr": 0.1},
        "contest": {"tell_attackers": True, "most_seeds": MOST_SEEDS},
        "sweep": {
            "seed": list(range(SEEDS)),
            "defense": _candidates(clients, every_defense=every_defense),
            "attacks": [[], *mixes],
        },
    }
