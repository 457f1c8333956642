import pytest

import fldash

DOTTED = ".".join("a" * 600)
NESTED = "[" * 200 + "]" * 200


@pytest.mark.parametrize(
    "content",
    [
        f"{DOTTED} = 1",
        f"[{DOTTED}]",
        f"{'.'.join('a' * 150)} = {{ {'.'.join('b' * 150)} = 1 }}",
        f"{'.'.join('a' * 400_000)} = 1",
        f"attacks = {NESTED}",
        f"attacks = {'[' * 5000}{']' * 5000}",
        f'[sweep]\n"{DOTTED}" = [1]',
        f"[sweep]\ndefense = {NESTED}",
    ],
    ids=lambda content: f"{content[:9]}-{len(content)}",
)
@pytest.mark.parametrize("command", ["run", "sweep"])
def test_a_file_that_nests_too_deep_is_refused(cli, tmp_path, command, content):
    (file := tmp_path / "deep.toml").write_text(content)
    result = cli(command, file)
    assert (result.code, "32 levels" in result.err) == (2, True)


@pytest.mark.parametrize("setting", [f"{DOTTED}=1", f"attacks={NESTED}", f"data={{{DOTTED}=1}}"], ids=len)
@pytest.mark.parametrize(("command", "preset"), [("run", "backdoor_flame"), ("sweep", "small_arena")])
def test_a_setting_that_nests_too_deep_is_refused(cli, command, preset, setting):
    result = cli(command, "--preset", preset, "--set", setting)
    assert (result.code, "32 levels" in result.err) == (2, True)


def test_a_change_that_nests_too_deep_is_refused():
    with pytest.raises(fldash.InputError, match="32 levels"):
        fldash.Experiment().changed({DOTTED: 1})
