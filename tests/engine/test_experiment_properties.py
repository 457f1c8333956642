"""Whatever a user writes gives an experiment or an `InputError`, never another exception."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from fldash import Experiment, InputError, catalog
from fldash.cli.run import read_setting
from fldash.core.toml_files import read_toml
from fldash.engine.changes import with_changes
from fldash.presets import preset_path, preset_values

METHODS = catalog.methods()
WORDS = st.sampled_from(sorted({word for one in (*METHODS, Experiment) for word in one.model_fields} | {"name", "0"}))
NAMES = st.sampled_from([one.name for one in METHODS])
SCALARS = st.one_of(
    st.integers(-2, 30), st.integers(), st.floats(), st.booleans(), st.text(max_size=4), st.dates(), NAMES
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2), max_leaves=4
)


def parsed_or_refused(values):
    try:
        experiment = Experiment.parse(values)
    except InputError as error:
        assert all(problem.message for problem in error.problems)
    else:
        assert Experiment.parse(read_toml(experiment.to_toml().encode())) == experiment


@settings(max_examples=400)
@given(st.sampled_from(METHODS), st.data())
def test_any_settings_of_any_method(method, data):
    own = {"name": method.name} | data.draw(
        st.dictionaries(st.sampled_from([*method.model_fields, "x"]), SCALARS | VALUES, max_size=2)
    )
    places = {"attack": {"attacks": [own]}, "stage": {"defense": own}, "partition": {"data": {"partition": own}}}
    places["trigger"] = {"attacks": [{"name": "backdoor", "trigger": own}]}
    places["disguise"] = {"attacks": [{"name": "backdoor", "disguises": [own]}]}
    parsed_or_refused(places.get(method.kind, {method.kind: own}))


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from(["attacks", "defense", "data", "0", "1", "name", "", "²"]) | WORDS, min_size=1, max_size=4
    ),
    VALUES,
)
def test_any_dotted_key(parts, value):
    with suppress(InputError):
        parsed_or_refused(with_changes(preset_values("fedmdd_mix"), {".".join(parts): value}))


@settings(max_examples=300)
@given(st.integers(0, 600), st.integers(0, 9), st.binary(max_size=4))
def test_a_file_damaged_anywhere(at, length, noise):
    content = preset_path("fedmdd_mix").read_bytes()
    with suppress(InputError):
        parsed_or_refused(read_toml(content[:at] + noise + content[at + length :]))


@given(WORDS, st.text("01.[]{}=\"', a\n"))
def test_any_setting_on_the_command_line(key, text):
    assert read_setting(f"{key}={text}")[0] == key
