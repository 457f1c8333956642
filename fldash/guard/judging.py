"""One round of a real federation: sorting out the replies, asking the defense, and taking the step."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fldash.core.errors import InputError, Problem, refuse
from fldash.defenses import Defender, Verdict, buffers
from fldash.defenses.base import steps_with_rows
from fldash.defenses.defender import id_order
from fldash.guard.arrays import Unusable
from fldash.guard.model import Buffers, GlobalModel
from fldash.kernels.geometry import Updates
from fldash.runs.checkpoints import TENSOR
from fldash.runs.recorded_rounds import Site

BANNED = "banned_by_operator"
FAILED = "an error came in its place"
LARGEST_COUNT = 2**53


@dataclass(frozen=True)
class Step:
    """What came of one round."""

    round: int
    state: Any = field(repr=False)
    """The next model, in the structure and types of the one given."""
    applied: bool
    """False if the model stayed as it was. `warnings` then says why."""
    reasons: dict[Site, str]
    """For each site a code, such as `kept`, `outside_cluster` or `invalid`."""
    left_out: list[Site]
    causes: dict[Site, str]
    """In words, what was wrong with each invalid reply."""
    warnings: list[str]


@dataclass
class Replies:
    sites: list[Site]
    """Those that the defense hears of, one for each row. A malformed reply's row is NaN."""
    rows: Tensor
    buffers: dict[Site, Buffers] = field(default_factory=dict)
    counts: dict[Site, float] = field(default_factory=dict)
    causes: dict[Site, str] = field(default_factory=dict)
    unheard: dict[Site, str] = field(default_factory=dict)
    """The reason codes of the others."""

    def complaints(self, name_of: Callable[[Site], str]) -> list[str]:
        """One sentence for each cause."""
        by_cause = defaultdict(list)
        for site, cause in self.causes.items():
            by_cause[cause].append(name_of(site))
        return [f"The reply of {_some(names)} was left out, because {cause}." for cause, names in by_cause.items()]


def _some(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"each of {len(names)} sites, among them {names[0]},"


def site_key(site: Any, field: str = "replies") -> Site:
    site = site.item() if isinstance(site, np.generic) else site
    if not isinstance(site, Site):
        raise InputError(Problem(field, f"Name each site by text or a whole number; got {site!r}."))
    if site == TENSOR:
        raise InputError(Problem(field, f"The name {site!r} has a meaning in a saved guard. Rename that site."))
    return site


def sort_out(
    model: GlobalModel, replies: Any, counts: Any, banned: Collection[str], *, are_updates: bool = False
) -> Replies:
    """No reply can make this raise."""
    if not isinstance(replies, Mapping):
        raise InputError(Problem("replies", 'Give them by site, as in {"Zurich": state, "Oslo": other}.'))
    if not isinstance(counts, Mapping | None):
        raise InputError(Problem("counts", 'Give them by site, as in {"Zurich": 300, "Oslo": 120}.'))
    sites = sorted(map(site_key, replies), key=id_order)
    if len(set(map(str, sites))) < len(sites):
        raise InputError(Problem("replies", "Two sites have the same name, one as a number and one as text."))
    # A malformed reply counts as one of the f attackers, as in the simulator. A site that is merely down must not,
    # or outages would lower f.
    unheard = {site: "invalid" for site in sites if replies[site] is None}
    unheard |= {site: BANNED for site in sites if str(site) in banned}
    heard = [site for site in sites if site not in unheard]
    found = Replies([], model.params.new_empty(len(heard), len(model.params)), unheard=unheard)
    found.causes = {site: FAILED for site, reason in unheard.items() if reason != BANNED}
    for site in heard:
        try:
            if isinstance(reply := replies[site], Unusable):
                raise reply
            if counts is not None:
                found.counts[site] = _count(counts.get(site))
            found.buffers[site] = model.read(reply, found.rows[len(found.buffers)], is_update=are_updates)
        except Unusable as cause:
            found.causes[site] = str(cause)
    # With the malformed ones last, the defense need not copy the others.
    found.rows[len(found.buffers) :] = math.nan
    found.sites = [*found.buffers, *(site for site in heard if site not in found.buffers)]
    return found


def _count(claimed: Any) -> float:
    try:
        if 0 <= claimed <= LARGEST_COUNT:
            return float(claimed)
    except (TypeError, ValueError, RuntimeError, ArithmeticError):
        pass
    raise Unusable("it had no sample count of 0 or more")


def _sizes(replies: Replies) -> np.ndarray:
    return np.array([replies.counts.get(site, 1.0) for site in replies.sites])


def judge(defend: Defender, model: GlobalModel, replies: Replies, root_update: Tensor | None) -> Verdict:
    steps = steps_with_rows(defend.defense, len(replies.sites))
    refuse(problem for step, rows in steps if rows >= step.rows_needed() for problem in step.problems(rows))
    # Nobody can check a claimed count, so only the plain average, which trusts everyone anyway, is told it.
    sizes = None if defend.defense.is_defense else _sizes(replies)
    return defend(replies.rows, ids=replies.sites, sizes=sizes, params=model.params, root_update=root_update)


def defended_step(replies: Replies, verdict: Verdict) -> tuple[Tensor, Buffers] | None:
    kept = [replies.buffers[replies.sites[row]] for row in verdict.selected]
    if not kept:
        return None
    return verdict.aggregate, [buffers.combined(torch.stack(own).double()) for own in zip(*kept, strict=True)]


def plain_step(replies: Replies) -> tuple[Tensor, Buffers] | None:
    """The usable replies' average, by their sample counts."""
    usable = len(replies.buffers)
    weights = _sizes(replies)[:usable]
    if not weights.any():
        return None
    weights /= weights.sum()
    each_buffer = zip(*replies.buffers.values(), strict=True)
    averages = [_mean(torch.stack(own, dim=-1).double(), torch.from_numpy(weights)) for own in each_buffer]
    return Updates(replies.rows[:usable]).combination(weights), averages


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return values[..., weights > 0] @ weights[weights > 0]  # 0 times a mask's infinity is not a number
