import os
import re
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from recoil.cli.options import as_arguments, settings_options
from recoil.config import Settings, layers, network
from recoil.errors import RecoilError

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def test_each_source_beats_those_below_it(user, monkeypatch):
    def checkpoints(**given):
        configuration = user.configure({"checkpoints": 1}, **given)
        return configuration.settings.checkpoints, configuration.origins["checkpoints"]

    assert user.configure().settings.checkpoints is None
    assert checkpoints() == (1, "the toolset's default")
    user.file.write_text("checkpoints = 2")
    assert checkpoints() == (2, str(user.file))
    user.file.write_text(f'checkpoints = 2\n[projects."{user.project}"]\ncheckpoints = 3')
    assert checkpoints() == (3, f'{user.file} [projects."{user.project}"]')
    user.project_file.write_text("checkpoints = 4")
    assert checkpoints() == (4, str(user.project_file))
    monkeypatch.setenv("RECOIL_CHECKPOINTS", "5")
    assert checkpoints() == (5, "RECOIL_CHECKPOINTS")
    assert checkpoints(checkpoints=0) == (0, "--checkpoints")


def test_tables_merge_and_lists_replace(user):
    user.file.write_text('pass_env = ["A"]\n[env]\nONE = "user"\nTWO = 2')
    user.project_file.write_text('pass_env = ["B"]\n[env]\nONE = "project"')
    user.trust()
    found = user.configure(env={"THREE": "given"}).settings
    assert found.env == {"ONE": "project", "TWO": "2", "THREE": "given"}
    assert found.pass_env == ("B",)


def test_a_toolset_replaces_defaults_and_adds_its_folders(user):
    defaults = {"network": "on", "allow_write": ["/storage"]}
    assert user.configure().settings.network == "off"
    found = user.configure(defaults, allow_write=["/mine"]).settings
    assert (found.network, list(map(str, found.allow_write))) == ("on", ["/mine", "/storage"])
    assert user.configure(defaults, network="off").settings.network == "off"


def test_every_flag_is_a_key_and_a_variable(user, monkeypatch):
    written = {
        "project": str(user.project),
        "python": "science",
        "toolset": "py3repl",
        "sandbox": "landlock",
        "network": "example.com",
        "allow_read": "/r",
        "allow_write": "/w",
        "allow_socket": "/s",
        "pass_env": "NAME",
        "gpu": True,
        "ask": False,
        "dotenv": "off",
        "test_command": "make check",
        "mcp_config": "/servers.json",
        "allow_tool": "git.*",
        "http": "127.0.0.1:0",
        "allow_host": "recoil.example.com",
        "allow_origin": "https://app.example.com",
        "max_request_bytes": 2000,
        "ray": "local",
        "max_output_chars": 2000,
    }
    written |= {key: 64 for key in Settings.model_fields if key not in {*written, "env"}}
    received = []
    command = click.command()(settings_options(lambda given: received.append(given)))
    CliRunner().invoke(command, as_arguments(written), catch_exceptions=False)
    from_flags = user.configure(**received[0])
    assert [key for key, origin in from_flags.origins.items() if origin == "default"] == ["env"]

    lines = [f"{key.replace('_', '-')} = '{value}'" for key, value in written.items()]
    user.file.write_text("\n".join(lines))
    assert user.configure().settings == from_flags.settings
    user.file.unlink()
    for key, value in written.items():
        monkeypatch.setenv(f"RECOIL_{key.upper()}", str(value))
    assert user.configure().settings == from_flags.settings


def test_flags_that_are_not_used_are_not_given():
    received = []
    command = click.command()(settings_options(lambda given: received.append(given)))
    CliRunner().invoke(command, ["--checkpoints", "0", "--no-gpu"])
    assert received == [{"checkpoints": 0, "gpu": False}]


def test_variables_hold_lists(user, monkeypatch):
    monkeypatch.setenv("RECOIL_ALLOW_READ", f"/a,b{os.pathsep}/c")
    monkeypatch.setenv("RECOIL_ALLOW_WRITE", '["/d:e"]')
    monkeypatch.setenv("RECOIL_PASS_ENV", "A, B")
    monkeypatch.setenv("RECOIL_NETWORK", "[::1]:80,a.org")
    monkeypatch.setenv("RECOIL_MEMORY_MB", "")
    found = user.configure().settings
    assert list(map(str, found.allow_read + found.allow_write)) == ["/a,b", "/c", "/d:e"]
    assert (found.pass_env, found.network, found.memory_mb) == (("A", "B"), "[::1]:80,a.org", None)


def test_relative_paths_start_at_the_file_that_has_them(user, monkeypatch):
    user.project_file.write_text('allow_read = ["../data", "~/notes"]\npython = "envs/a"')
    user.trust()
    monkeypatch.chdir("/")
    found = user.configure(project=user.project).settings
    assert found.allow_read == (user.home / "data", user.home / "notes")
    assert found.python == str(user.project / "envs/a")


def test_a_reference_takes_the_servers_variable(user, monkeypatch):
    user.file.write_text('checkpoints = "env:KEPT"\nallow_read = ["env:DATA"]')
    monkeypatch.setenv("KEPT", "3")
    with pytest.raises(RecoilError, match=r"recoil.toml: allow_read .*'DATA', which is not set"):
        user.configure()
    monkeypatch.setenv("DATA", "/data")
    found = user.configure().settings
    assert (found.checkpoints, str(found.allow_read[0])) == (3, "/data")


def test_an_error_does_not_show_what_a_reference_stands_for(user, monkeypatch):
    user.file.write_text('checkpoints = "env:HIDDEN"')
    monkeypatch.setenv("HIDDEN", "not-for-showing")
    with pytest.raises(RecoilError, match="env:HIDDEN") as raised:
        user.configure()
    assert "not-for-showing" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("checkpoints = -1", "checkpoints cannot be -1. Set it to a whole number from 0 to 200"),
        ("checkpoints = true", "checkpoints cannot be True"),
        ("memory_mb = '2GB'", "memory_mb cannot be '2GB'. Set it to a whole number from 32"),
        ("audit_retention_days = 366", "from 1 to 365"),
        ("queue_timeout_seconds = nan", "above 0 and at most 3600"),
        ("sandbox = 'docker'", "auto, bwrap, landlock, seatbelt or off"),
        ("network = 'https://example.com'", "hosts with no scheme"),
        ("network = 'a.org:99999'", "network cannot be"),
        ("toolset = []", "one or more of recoil"),
        ("allow_read = [1]", "a list of paths"),
        ("allow_write = ''", "a list of paths"),
        ("pass_env = ['A=1']", "without values"),
        ("http = 'localhost'", "HOST:PORT"),
        ("chekpoints = 1", "'chekpoints' is not a setting. Did you mean checkpoints"),
        ("[limits]\nmemory_mb = 100", "settings stand at the top"),
        ("memory_mb = 64\nmemory-mb = 65", "set twice"),
        ("\ncheckpoints 3", "not valid TOML.*line 2"),
        ("version = 2", "Upgrade Recoil"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("a." * 200_000 + "a = 1", "nested too deeply", id="dotted"),
        pytest.param("#" * 2**21, "larger than", id="large"),
    ],
)
@pytest.mark.parametrize("which", ["file", "project_file"])
def test_an_error_names_the_file_the_key_and_the_fix(user, which, text, message):
    getattr(user, which).write_text(text)
    with pytest.raises(RecoilError, match=message) as raised:
        user.configure()
    assert str(getattr(user, which)) in raised.value.cause


def test_an_error_names_the_flag_or_variable(user, monkeypatch):
    with pytest.raises(RecoilError, match=r"--memory-mb.* from 32"):
        user.configure(memory_mb=1)
    with pytest.raises(RecoilError, match=r"--project.*absent, which is not a folder"):
        user.configure(project="absent")
    monkeypatch.setenv("RECOIL_GPU", "perhaps")
    with pytest.raises(RecoilError, match=r"RECOIL_GPU.*true or false"):
        user.configure()


def test_a_file_saved_on_windows_reads_the_same(user):
    user.project_file.write_bytes("\ufeff# café\r\n\r\ncheckpoints = 2\r\n".encode())
    assert user.configure().settings.checkpoints == 2
    user.project_file.write_text("checkpoints = 2", encoding="utf-16")
    with pytest.raises(RecoilError, match="Save it as UTF-8"):
        user.configure()


@pytest.mark.parametrize("start", ["/", "~"])
def test_a_server_started_in_root_or_home_works_in_the_workspace(user, monkeypatch, start):
    monkeypatch.chdir(os.path.expanduser(start))
    configuration = user.configure()
    assert configuration.settings.project == user.paths.workspace
    assert user.paths.workspace.is_dir()
    assert str(user.paths.workspace) in configuration.take_notices()[0]
    assert configuration.take_notices() == []


def test_refresh_replaces_the_settings_only_when_they_change(user):
    configuration = user.configure()
    first = configuration.settings
    assert not configuration.refresh()
    user.file.write_text("# only a comment\nmax_processes = 256")
    assert not configuration.refresh()
    assert configuration.settings is first
    user.file.write_text("checkpoints = 2")
    assert configuration.refresh()
    assert configuration.settings.checkpoints == 2


def test_a_broken_edit_keeps_the_last_good_settings_and_says_so(user):
    user.file.write_text("checkpoints = 2")
    configuration = user.configure()
    user.file.write_text("checkpoints = 2000")
    assert not configuration.refresh()
    assert configuration.settings.checkpoints == 2
    assert "from 0 to 200" in configuration.take_notices()[0]
    user.file.write_text("checkpoints = 3")
    assert configuration.refresh()
    assert configuration.notices == []


def test_what_a_server_is_built_from_waits_for_a_restart(user):
    configuration = user.configure()
    user.file.write_text("sandbox = 'off'")
    assert not configuration.refresh()
    assert (configuration.settings.sandbox, configuration.origins["sandbox"]) == ("auto", "default")
    assert configuration.notices == ["The change to sandbox takes effect after a restart."]


def test_owners_share_the_servers_settings_but_no_folder_or_grant(user):
    user.project_file.write_text("checkpoints = 3")
    user.run("allow", "read", "/for-the-server")
    server = user.configure(project=user.project, max_sessions=5)
    first, second = server.for_owner("first"), server.for_owner("second")
    user.run("allow", "read", "/for-first", "--project", first.settings.project)
    assert (first.refresh(), second.refresh(), server.refresh()) == (True, False, False)
    assert first.settings.project == user.paths.for_owner("first").workspace
    assert (first.settings.checkpoints, first.settings.max_sessions) == (3, 5)
    assert list(map(str, first.settings.allow_read)) == ["/for-first"]
    assert second.settings.allow_read == ()
    assert server.settings.project == user.project


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("ON", "on"),
        (False, "off"),
        ([], "off"),
        (" Example.COM. , localhost:5432,example.com", "example.com,localhost:5432"),
        (["::1", "[0:0::1]:80", "*.example.org"], "[::1],[::1]:80,*.example.org"),
        ("bücher.example", "xn--bcher-kva.example"),
    ],
)
def test_the_network_has_one_spelling(user, written, expected):
    assert user.configure(network=written).settings.network == expected


@quick
@given(st.text("aBé.*:[],01 /", max_size=14))
def test_normalising_a_network_twice_changes_nothing(text):
    try:
        once = network.normalise(text)
    except ValueError:
        return
    assert network.normalise(once) == once


@quick
@given(
    st.sampled_from(list(Settings.model_fields)),
    st.recursive(
        st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.dates(),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
        max_leaves=3,
    ),
)
def test_any_value_is_taken_or_refused_with_its_key(key, value):
    try:
        assert key in layers.checked({key: value}, lambda _: "a file").values
    except RecoilError as error:
        assert error.cause.startswith(f"a file: {key} ")


def test_the_manual_names_every_setting_and_its_examples_load(user, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    assert [key for key in Settings.model_fields if f"`{key}`" not in manual] == []
    monkeypatch.setenv("SHOP_DATABASE_URL", "sqlite://")
    examples = "".join(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL))
    user.file.write_text(examples.replace("/srv/shop", str(user.project)))
    found = user.configure().settings
    assert found.env == {"DATABASE_URL": "sqlite://"}
    assert found.allow_read == (user.home / "datasets", Path("/data/datasets"))
