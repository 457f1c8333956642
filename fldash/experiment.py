"""The validated description of a run, and the TOML file that holds one."""

import tomllib
from collections.abc import Iterator, Mapping
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import tomli_w
from pydantic import Field, SerializeAsAny, model_validator

from fldash import limits, plugins
from fldash.attacks import Attack
from fldash.data import DataSource
from fldash.data.images import FashionMini
from fldash.defenses import Defense, fit
from fldash.defenses.averages import FedAvg
from fldash.errors import InputError, Problem, refuse, unknown
from fldash.method import Method, Settings
from fldash.models import Model
from fldash.models.dense import Mlp
from fldash.presets import preset_path
from fldash.training import Training
from fldash.training.local_sgd import LocalSgd


class Experiment(Settings):
    """Everything that decides a run's result. What also depends on the data or the machine is checked at launch."""

    name: str = Field("Experiment", min_length=1, max_length=limits.NAME_LENGTH, title="Name")
    notes: str = Field("", max_length=limits.NOTES_LENGTH, title="Notes")
    seed: int = Field(0, ge=0, le=2**63 - 1, title="Seed", description="The same seed gives the same run.")
    rounds: int = Field(30, ge=1, le=limits.ROUNDS, title="Rounds", description="How often the clients send updates.")
    record_every: int = Field(
        1,
        ge=1,
        le=limits.ROUNDS,
        title="Record every",
        description="Test and store only every nth round, and the last.",
    )
    clients: int = Field(20, ge=1, le=limits.CLIENTS, title="Clients", description="In all, the attackers included.")
    participation: float = Field(
        1.0, gt=0, le=1, title="Participation", description="The share of clients drawn for each round, from 0 to 1."
    )
    server_lr: float = Field(
        1.0, gt=0, le=1e6, title="Server learning rate", description="Scales the aggregate before it is applied."
    )
    attack_free: bool = Field(
        False, title="Attackers stay silent", description="They send nothing, but their triggers are still tested."
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", title="Device", description="Automatic takes an NVIDIA GPU if there is one."
    )
    data: SerializeAsAny[DataSource] = Field(default_factory=FashionMini)
    model: SerializeAsAny[Model] = Field(default_factory=Mlp)
    training: SerializeAsAny[Training] = Field(default_factory=LocalSgd)
    defense: SerializeAsAny[Defense] = Field(default_factory=FedAvg)
    attacks: list[SerializeAsAny[Attack]] = Field([], max_length=limits.ATTACKS)

    @property
    def per_round(self) -> int:
        """How many clients are drawn each round."""
        return max(1, int(self.participation * self.clients + 0.5))

    @property
    def rule(self) -> Defense:
        """What the server runs: the defense, unless the training scheme brings its own."""
        return self.training.rule() or self.defense

    @property
    def attackers(self) -> int:
        return sum(attack.clients for attack in self.attacks if attack.role == "attacker")

    @property
    def named_attackers(self) -> list[list[int]]:
        """For each attack, the clients that it names."""
        names = [name.casefold() for name in self.data.named_clients]
        return [[names.index(site.strip().casefold()) for site in attack.sites or ()] for attack in self.attacks]

    def _site_problems(self) -> Iterator[Problem]:
        names, taken = self.data.named_clients, set[str]()
        if self.data.partition.by_site and not names:
            yield Problem("data.partition", f"{self.data.title} has no sites. Choose another split.")
        elif names and self.clients != len(names):
            way_out = f"Set this to {len(names)}, leave it out, or choose another split."
            yield Problem("clients", f"Each of the {len(names)} sites of {self.data.title} is one client. {way_out}")
        for number, attack in enumerate(self.attacks):
            for site in attack.sites or ():
                field, key = f"attacks.{number}.sites", site.strip().casefold()
                if not names:
                    yield Problem(field, "Sites can be named only under the split by site. Give clients instead.")
                elif key not in map(str.casefold, names):
                    yield Problem(field, unknown("site", site, names))
                elif key in taken:
                    yield Problem(field, f"The site '{site}' is named twice. It can take part in one attack.")
                taken.add(key)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.data.named_clients and "clients" not in self.model_fields_set:
            object.__setattr__(self, "clients", len(self.data.named_clients))
        refuse(self._site_problems())
        found = [problem.under("defense") for problem in fit.problems(self.defense, self.per_round)]
        if self.training.rule() and self.defense.name != "fedavg":
            found.append(Problem("defense", f"{self.training.title} is its own defense. Leave this at fedavg."))
        taken = sum(attack.clients for attack in self.attacks)
        if taken > self.clients:
            message = (
                f"The attacks take {taken} clients, and there are only {self.clients}. Lower this, or raise clients."
            )
            found.append(Problem(f"attacks.{len(self.attacks) - 1}.clients", message))
        if self.per_round > limits.CLIENTS_PER_ROUND:
            message = f"At most {limits.CLIENTS_PER_ROUND:,} clients can take part in a round, not {self.per_round:,}."
            found.append(Problem("participation", f"{message} Lower this, or clients."))
        if self.rounds // self.record_every * self.per_round > limits.STORED_CLIENT_ROUNDS:
            message = f"A run stores at most {limits.STORED_CLIENT_ROUNDS:,} rows, one for each client and round."
            found.append(Problem("record_every", f"{message} Raise this, or lower rounds."))
        refuse(found)
        return self

    @classmethod
    def load(cls, path: str | PathLike[str], changes: Mapping[str, Any] | None = None) -> Self:
        """Read an experiment file. `changes` replace settings by dotted key, such as `attacks.0.clients`."""
        return cls.parse(with_changes(read_file(path), changes or {}))

    @classmethod
    def parse(cls, values: Any) -> Self:
        if isinstance(values, Mapping) and "sweep" in values:
            raise InputError(
                Problem("sweep", "This file is a sweep. Run it with `fldash sweep`, or on the Arena page.")
            )
        broken = plugins.problems()
        try:
            return super().parse(values)
        except InputError as error:
            is_unknown = any(problem.message.startswith("Unknown") for problem in error.problems)
            raise InputError(*error.problems, *(broken if is_unknown else [])) from None

    @classmethod
    def preset(cls, name: str, changes: Mapping[str, Any] | None = None) -> Self:
        """One of the experiments that come with fldash."""
        return cls.load(preset_path(name), changes)

    def to_dict(self) -> dict[str, Any]:
        """Every setting, defaults included, as plain values."""
        return self.model_dump(mode="json", exclude_none=True)

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_dict())

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with settings replaced by dotted key."""
        values = self.to_dict()
        if "data.name" in changes and self.data.standardize == type(self.data).model_fields["standardize"].default:
            del values["data"]["standardize"]  # the default that suits pictures would keep a table from training
        return self.parse(with_changes(values, changes))


def read_file(path: str | PathLike[str]) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            return read_toml(file.read(limits.EXPERIMENT_FILE_MB * 2**20 + 1))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_toml(content: bytes) -> dict[str, Any]:
    if len(content) > limits.EXPERIMENT_FILE_MB * 2**20:
        raise InputError(f"An experiment file can be {limits.EXPERIMENT_FILE_MB} MB at most.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError("The file is not UTF-8 text, which TOML must be. Save it again as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"The file is not valid TOML: {error}.") from error


def with_changes(values: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    values = deepcopy(values)
    # Names first: swapping a method drops settings, and must not drop those given with it.
    for key, value in sorted(changes.items(), key=lambda change: not change[0].endswith(".name")):
        *path, last = key.split(".")
        table: Any = values
        for part in path:
            place = _place(table, part, key)
            if isinstance(table, dict) and isinstance(table.setdefault(part, [] if part == "attacks" else {}), str):
                table[part] = {"name": table[part]}
            table = table[place]
        if path and last == "name" and isinstance(table, dict):
            _drop_settings_that_no_longer_apply(table, str(value))
        table[_place(table, last, key)] = deepcopy(value)
    return values


def _place(table: Any, part: str, key: str) -> Any:
    if isinstance(table, dict):
        return part
    if not isinstance(table, list):
        raise InputError(Problem(key, f"There is no '{part}' here: what comes before it is a single value."))
    if not part.isdecimal() or len(part) > 9 or int(part) >= len(table):
        raise InputError(Problem(key, f"There is no entry '{part}': this list has {len(table)}, counted from 0."))
    return int(part)


def _drop_settings_that_no_longer_apply(table: dict[str, Any], new_name: str) -> None:
    methods = Method.registered() | DataSource.registered()
    old, new = methods.get(str(table.get("name"))), methods.get(new_name)
    if old and new:
        for key in old.model_fields.keys() - new.model_fields.keys():
            table.pop(key, None)
