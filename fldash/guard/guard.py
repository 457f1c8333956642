"""The one way into a real federation. It runs the defense with the simulator's own code."""

import logging
import weakref
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from fldash.core import plugins
from fldash.core.errors import InputError, Problem, refuse
from fldash.defenses import Defense, ServerContext, Verdict, make_defense
from fldash.defenses.requirements import requirements
from fldash.guard import judging, layers, settings
from fldash.guard.arrays import Key, Unusable
from fldash.guard.buffers import NAMELESS, are_nameless
from fldash.guard.judging import Replies, Site, Step
from fldash.guard.kept_models import KeptModels
from fldash.guard.model import GlobalModel
from fldash.guard.suspects import Suspect, Watch, treatments
from fldash.runs.recorded_rounds import Origin, Seen, numbers_in
from fldash.runs.recording import Recording

UNENCRYPTED = "The updates reach this server unencrypted. It encrypts them only afterwards, which hides nothing."
OVERFLOW = "The model's numbers would have overflowed, so it was left as it was."
TOO_FEW = "Too few replies could be used, so the model was left as it was."


class Guard:
    """A defense for a server's loop: call `step` once a round, in place of averaging.

    `defense` is a name, or a table as in the experiment file. `record` is a name under which to show the federation
    in the dashboard. `context` and `root_fn(round, state) -> trained state` are for the defenses that need clean
    samples. `buffers` names further arrays that are not trained. `seed` fixes the defense's noise, which is otherwise
    secret. With `shadow` the defense only reports, and the plain average is applied. `on_suspect` is called with each
    site that is named. `keep` is the number of models kept for `roll_back`. `rounds` is how many are planned.
    `checkpoint` is a file to go on from if it exists, and to save to after every change.
    """

    def __init__(
        self,
        defense: str | Mapping[str, Any],
        *,
        record: str | None = None,
        server_lr: float = 1.0,
        context: ServerContext | None = None,
        root_fn: Callable[[int, Any], Any] | None = None,
        buffers: Collection[Key] | None = None,
        seed: int | None = None,
        shadow: bool = False,
        on_suspect: Callable[[Suspect], Any] | None = None,
        keep: int = 5,
        rounds: int | None = None,
        checkpoint: str | Path | None = None,
    ) -> None:
        table = {"name": defense} if isinstance(defense, str) else defense
        given = {"defense": table, "record": record, "buffers": buffers, "rounds": rounds}
        refuse(settings.problems(given | {"server_lr": server_lr, "keep": keep}))
        self._defend = make_defense(**table, seed=seed, context=context or _outline_if_enough(table))
        self._defend.state["calls"] = 0  # a small first round is no mistake here, so the defense must not check it
        if self._defend.requirements.root_samples and not callable(root_fn):
            how = "Pass root_fn(round, state), which returns the state after training on them."
            raise InputError(Problem("root_fn", f"{self.defense.label()} needs clean samples on the server. {how}"))
        if not (on_suspect is None or callable(on_suspect)):
            raise InputError(Problem("on_suspect", "Give a function that takes a suspect."))
        if self._defend.context:
            self._defend.context.step = server_lr
        self._server_lr, self._keep, self._root_fn, self._on_suspect = server_lr, keep, root_fn, on_suspect
        self._buffers = None if buffers is None else [str(key) for key in buffers]
        self._checkpoint = Path(checkpoint) if checkpoint else None
        self._shadow = self._shadow_given = bool(shadow)
        self.logger = logging.getLogger("fldash.guard")
        self.origin = Origin()
        self.round = 0
        """How many steps were taken."""
        self.banned: list[Site] = []
        self.acts: list[dict[str, Any]] = []
        self._recording: Recording | None = None
        self.start_over()
        if self._checkpoint and self._checkpoint.exists():
            self._restore(settings.read(self._checkpoint))
        if record and not self._recording:
            self.record_as(record, rounds)

    def start_over(self) -> None:
        """Count rounds from 1 again, with no suspects or kept models. The defense's memory and the bans stay."""
        self.acts = [] if self.round else self.acts
        self.round = 0
        self.is_rolled_back = False
        """Whether `roll_back` was called since the last step."""
        self._kept, self._watch = KeptModels(self._keep, []), Watch()
        self._notices = [UNENCRYPTED] * self._defend.requirements.needs_encrypting_clients

    @property
    def defense(self) -> Defense:
        return self._defend.defense

    @property
    def state(self) -> Any:
        """A copy of the latest model, or None before the first step."""
        return self._kept.latest.state() if self._kept.latest else None

    @property
    def suspects(self) -> list[Suspect]:
        """Those that have been neither cleared nor banned."""
        banned = set(map(str, self.banned))
        return [suspect for suspect in self._watch.named if not (suspect.cleared_in or str(suspect.site) in banned)]

    @property
    def kept_rounds(self) -> list[int]:
        """The rounds whose starting models are kept."""
        return self._kept.rounds

    @property
    def run_id(self) -> int | None:
        """The run in the dashboard."""
        return self._recording.run_id if self._recording else None

    # A round.

    def step(
        self,
        model: Any,
        replies: Mapping[Any, Any],
        counts: Mapping[Any, float] | None = None,
        *,
        updates: bool = False,
    ) -> Step:
        """`model` is what the sites were sent. `replies` has each site's trained model, or None if the site failed.

        Both are state dicts or lists, of tensors or arrays, and are never changed. `counts` has the sites' numbers of
        samples. With `updates`, each reply is the difference from `model`.
        """
        start = self._read_model(model)
        self._kept.add(self.round + 1, start)  # in place of the last step's result, whose memory is then free
        root_update = self._root_update(start)
        sorted_out = judging.sort_out(start, replies, counts, set(map(str, self.banned)), are_updates=updates)
        verdict = judging.judge(self._defend, start, sorted_out, root_update)
        self.round += 1
        self.is_rolled_back = False
        sites = sorted_out.sites
        named = self._watch.observe(self.round, treatments(sites, verdict, is_defense=self.defense.is_defense))
        warnings = [*sorted_out.complaints(self.origin.name_in_text), *verdict.warnings]
        moved = self._moved(start, sorted_out, verdict, warnings)
        self._kept.add(self.round + 1, moved or start)
        reasons = dict(zip(sites, verdict.reasons, strict=True)) | sorted_out.unheard
        reasons = {site: reasons[site] for site in map(judging.site_key, replies)}
        kept, causes = {sites[row] for row in verdict.selected}, sorted_out.causes
        if self._recording:
            unheard, claimed = sorted_out.unheard, sorted_out.counts
            self._recording.add_round(Seen(self.round, sites, verdict, unheard, claimed, self.shadow, warnings))
        del sorted_out, verdict  # they hold every update

        warnings += self._notices if self.round == 1 else []
        for warning in warnings:
            self.logger.warning("Round %d: %s", self.round, warning)
        self._publish()
        for suspect in named:
            self._tell(suspect)
        left_out = [site for site in reasons if site not in kept]
        return Step(self.round, self.state, moved is not None, reasons, left_out, causes, warnings)

    def check(self, model: Any) -> None:
        """Raise now, before any site has trained, whatever `step` would raise about the model."""
        self._read_model(model)

    def _read_model(self, model: Any) -> GlobalModel:
        context, latest = self._defend.context, self._kept.latest
        network = context.network if context and not isinstance(context.network, layers.Outline) else None
        start = GlobalModel.of(model, self._buffers or (), network, latest.trained if latest else [])
        if context:
            layers.show_model(context, start)
        if self._buffers is None and are_nameless(start.slots) and NAMELESS not in self._notices:
            self._notices.append(NAMELESS)
        return start

    def _root_update(self, start: GlobalModel) -> Tensor | None:
        if not (self._root_fn and self._defend.requirements.root_samples):
            return None
        update = torch.empty_like(start.params)
        try:
            start.read(self._root_fn(self.round + 1, start.state()), update)
        except Unusable as cause:
            raise InputError(Problem("root_fn", f"Its result cannot be used, because {cause}.")) from None
        return update

    def _moved(self, start: GlobalModel, replies: Replies, verdict: Verdict, warnings: list[str]) -> GlobalModel | None:
        step = judging.plain_step(replies) if self.shadow else judging.defended_step(replies, verdict)
        moved = step and start.moved(self._server_lr * step[0], step[1])
        if not moved:
            warnings.append(OVERFLOW if step else TOO_FEW)
        return moved

    def _tell(self, suspect: Suspect) -> None:
        name = self.origin.name_in_text(suspect.site)
        self.logger.warning("Look at %s, since round %d. %s", name, suspect.since, suspect.evidence)
        try:
            if self._on_suspect:
                self._on_suspect(suspect)
        except Exception:  # an alert that cannot be sent must not lose the round
            self.logger.exception("on_suspect failed. The federation goes on.")

    def log(self, metrics: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Record numbers for the latest round, under any names. Before the first round this does nothing."""
        given = {**(metrics or {}), **more}
        numbers = numbers_in(given)
        for name in given.keys() - numbers.keys():
            self.logger.warning("The metric %r is not a single number, and is not recorded.", name)
        if self._recording and self.round:
            self._recording.add_metrics(self.round, numbers)

    # What the operator can do.

    @property
    def shadow(self) -> bool:
        return self._shadow

    @shadow.setter
    def shadow(self, is_on: bool) -> None:
        if bool(is_on) != self._shadow:
            self._shadow = bool(is_on)
            self._act("shadow" if is_on else "protect", "")

    def ban(self, site: Site, note: str = "") -> None:
        """Leave the site out from the next round on, whatever it sends."""
        site = judging.site_key(site, "site")
        if str(site) not in map(str, self.banned):
            self.banned.append(site)
            self._act("ban", note, site=site)

    def unban(self, site: Site, note: str = "") -> None:
        if str(site) not in map(str, self.banned):
            raise InputError(Problem("site", f"{site!r} is not banned. Banned: {self.banned or 'nobody'}."))
        self.banned = [other for other in self.banned if str(other) != str(site)]
        self._act("unban", note, site=judging.site_key(site, "site"))

    def roll_back(self, before: int, note: str = "") -> Any:
        """Return the newest kept model in which round `before` and later ones have no part. Go on from that."""
        if not isinstance(before, int):
            raise InputError(Problem("before", f"Give the number of a round; got {before!r}."))
        taken = self._kept.roll_back(before, self.round + 1)
        self.is_rolled_back = True
        self._act("roll_back", note, asked=before, taken=taken)
        return self.state

    def _act(self, act: str, note: str, **details: Any) -> None:
        self.acts.append({"act": act, "after_round": self.round, "note": str(note), **details})
        self._publish()

    # Recording and saving.

    def record_as(self, name: str, rounds: int | None = None) -> None:
        """Begin a run in the dashboard. If this guard has one, as after loading, that goes on instead."""
        if not self._recording:
            described = {"name": name, "rounds": rounds, "server_lr": self._server_lr}
            self._follow(Recording.new(self.defense, described, self.origin))
        assert self._recording
        self._recording.logger = self.logger
        self._publish()

    def _follow(self, recording: Recording) -> None:
        self._recording = recording
        weakref.finalize(self, recording.end_by_itself)

    def _publish(self) -> None:
        if self._recording:
            latest = self._kept.latest
            suspects = [asdict(suspect) for suspect in self._watch.named]
            self._recording.show(suspects, self.acts, self._notices, latest.state if latest else None)
        try:
            if self._checkpoint:
                self.save(self._checkpoint)
        except OSError as error:
            self.logger.warning("The checkpoint was not saved; the federation is not affected. %s", error)

    def save(self, path: str | Path) -> None:
        """All that it remembers, the latest model included. `context`, `root_fn` and `on_suspect` are not saved."""
        arguments = {"server_lr": self._server_lr, "buffers": self._buffers, "keep": self._keep}
        state = {
            "arguments": arguments | {"defense": self.defense.to_dict(), "shadow": self._shadow_given},
            "shadow": self._shadow,
            "seed": self._defend.seed,
            "defense": self._defend.state,
            "kept": self._kept.to_state(),
            "watch": self._watch.state,
            "recording": self._recording and self._recording.to_state(),
        }
        settings.write(Path(path), state | {key: getattr(self, key) for key in _SAVED_AS_THEY_ARE})

    @classmethod
    def load(cls, path: str | Path, **again: Any) -> Self:
        """Go on where `save` was called, in the same recorded run. Give `context`, `root_fn` and `on_suspect` again."""
        state = settings.read(Path(path))
        record, checkpoint = again.pop("record", None), again.pop("checkpoint", None)
        guard = cls(**state["arguments"] | again)
        guard._restore(state)
        guard._checkpoint = Path(checkpoint) if checkpoint else None
        refuse(settings.name_problems(record))
        if record and not guard._recording:
            guard.record_as(record, again.get("rounds"))
        return guard

    def _restore(self, state: dict[str, Any]) -> None:
        saved = Defense.parse(state["arguments"]["defense"])
        if saved != self.defense:
            cause = f"It was saved with another defense or other settings: {saved.to_dict()}."
            raise InputError(Problem("checkpoint", f"{cause} Give those, or choose another file."))
        self._defend.seed, self._defend.state = state["seed"], state["defense"]
        self._kept, self._watch = KeptModels(self._keep, state["kept"]), Watch(state["watch"])
        vars(self).update({key: state[key] for key in _SAVED_AS_THEY_ARE})
        if self._shadow_given == state["arguments"]["shadow"]:  # the same program, whose operator may have switched
            self._shadow = state["shadow"]
        if state["recording"]:
            self._follow(Recording(state["recording"]))

    def close(self, error: BaseException | None = None) -> None:
        """End the recorded run, and store its final model. This happens by itself when the program ends."""
        if self._recording:
            if error is None:
                self._publish()  # a restarted server may have had no round left to take the run up with
            self._recording.end(error)

    def forget_run(self) -> None:
        """So that `record_as` begins another."""
        self._recording = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.close(error)


_SAVED_AS_THEY_ARE = ("round", "banned", "acts", "is_rolled_back")


def _outline_if_enough(table: Mapping[str, Any]) -> ServerContext | None:
    plugins.refresh()
    required = requirements(Defense.parse(table))
    return layers.outline_context() if required.needs_model and not required.runs_model else None
