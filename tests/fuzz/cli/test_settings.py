import click
import pytest

from opfuzz._cli import cli
from opfuzz._cli.campaign_options import _with_flags_winning
from opfuzz._cli.settings_file import KEYS
from optriage.base.errors import InputError


@pytest.fixture
def options(tmp_path, monkeypatch):
    """What a command is given, in a checkout whose top has these settings."""
    (tmp_path / ".git").mkdir()
    (tmp_path / "below").mkdir()
    monkeypatch.delenv("OPFUZZ_SETTINGS")

    def parsed(text, *arguments, file="opfuzz.toml", inside="."):
        (tmp_path / file).write_text(text)
        monkeypatch.chdir(tmp_path / inside)
        parent = click.Context(cli)
        name, command, rest = cli.resolve_command(parent, list(arguments))
        with command.make_context(name, rest, parent) as context:
            return _with_flags_winning(context.params)

    return parsed


def test_flags_beat_a_commands_table_which_beats_the_top(options):
    text = 'seed = 1\njobs = 3\nops = "a"\n[smoke]\nseed = 2\nfail-on = ["crash", "memory"]'
    assert options(text, "run")["seed"] == 1
    smoke = options(text, "smoke", "--ops", "b")
    assert (smoke["seed"], smoke["jobs"], smoke["patterns"]) == (2, 3, ("b",))
    assert smoke["fail_on"] == ("memory", "crash")
    assert options(text, "smoke", "--seed", "0")["seed"] == 0


def test_a_budget_or_a_harness_in_flags_replaces_the_files(options):
    given = options('calls = 10\nops = ["a"]', "run", "h.py", "--time", "1h")
    assert (given["seconds"], given["calls"], given["patterns"]) == (3600, None, ())


def test_paths_are_relative_to_the_file(options, tmp_path):
    (tmp_path / "mine.py").touch()
    text = """[tool.opfuzz]
        db = "x.db"
        load = ["build/a.so", "mine", "torchvision"]
        reference = "ns::op=mine:f"
    """
    given = options(text, "smoke", file="pyproject.toml", inside="below")
    assert str(given["db"]) == "../x.db" and given["references"] == ("ns::op=../mine:f",)
    assert given["loads"] == ("../build/a.so", "../mine", "torchvision")


def test_other_commands_take_the_database_but_not_a_campaigns_choices(options):
    given = options('db = "x.db"\nops = ["a"]\ndevice = "meta"', "list")
    assert str(given.pop("db")) == "x.db"
    assert given.items() <= options("", "list").items()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("fail_on = []", "unknown setting 'fail_on'; did you mean 'fail-on'"),
        ("[run]\ntiem = 1", r"\[run\] has an unknown setting 'tiem'; did you mean 'time'"),
        ("[run]\njunit = 'x'", "it is for smoke only"),
        ("[smok]", "did you mean 'smoke'"),
        ("smoke = 1", "has to be a table"),
        ("time = 'soon'", "opfuzz.toml: time: 'soon' is not a duration"),
        ("calls = 1.5", "opfuzz.toml: calls: "),
        ("jobs = true", "jobs takes one text or number"),
        ("fail-on = 'crahs'", "opfuzz.toml: fail-on: 'crahs' is not a kind"),
        ("time = ", "cannot read settings from opfuzz.toml"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(options, text, said):
    with pytest.raises(InputError, match=said):
        options(text, "smoke")


def test_only_one_file_may_have_settings(options, tmp_path):
    (tmp_path / "pyproject.toml").write_text("broken, but not ours")
    assert options("seed = 4", "run")["seed"] == 4
    with pytest.raises(InputError, match="keep one"):
        options("[tool.opfuzz]", "run", file="pyproject.toml")


@pytest.mark.parametrize("name", KEYS)
def test_every_option_with_a_value_has_a_key(name):
    valued = [p for p in cli.get_command(None, name).params if not getattr(p, "is_flag", False)]
    keys = set(KEYS[name]) - {"require-tested"}  # the one flag that has a key
    assert {parameter.opts[0].removeprefix("--") for parameter in valued} == keys
