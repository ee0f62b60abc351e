from concurrent.futures import ThreadPoolExecutor

import pytest

from recoil.config import grants
from recoil.errors import RecoilError


def test_grants_add_to_the_flags_of_a_running_server(user):
    running = user.configure(allow_read=[user.home / "flag"], network="a.org")
    user.run("allow", "read", "../data")
    user.run("allow", "write", "~/out")
    user.run("allow", "socket", "../db.sock")
    user.run("allow", "net", "LOCALHOST:5432")
    user.run("allow", "env", "REGION")
    assert running.refresh()
    found = running.settings
    assert found.allow_read == (user.home / "flag", user.home / "data")
    assert found.allow_write == (user.home / "out",)
    assert found.allow_socket == (user.home / "db.sock",)
    assert (found.network, found.pass_env) == ("a.org,localhost:5432", ("REGION",))
    assert running.origins["allow_read"].startswith(f"--allow-read + {user.file}")
    assert list(user.project.iterdir()) == []


@pytest.mark.parametrize(("flag", "expected"), [("off", "a.org"), ("on", "on")])
def test_a_host_opens_a_closed_network_and_does_not_narrow_an_open_one(user, flag, expected):
    user.run("allow", "net", "a.org")
    assert user.configure(network=flag).settings.network == expected


def test_a_grant_is_for_one_project(user):
    other = user.home / 'a "quoted" \\ name'
    other.mkdir()
    user.run("allow", "net", "a.org", "--project", other)
    assert user.configure().settings.network == "off"
    assert user.configure(project=other).settings.network == "a.org"


def test_a_broken_project_file_does_not_stop_a_grant(user):
    running = user.configure()
    user.project_file.write_text("not toml")
    user.run("allow", "net", "a.org")
    assert running.refresh()
    assert running.settings.network == "a.org"


@pytest.mark.parametrize(
    "layout",
    [
        "# mine\ncheckpoints = 2  # few\n",
        '\ufeff# mine\r\ncheckpoints = 2\r\n\r\n[projects."/other"]\r\ngpu = true  # few\r\n',
        "checkpoints = 2\n[projects.'~/my projé/']\n# mine\nallow-net = [\n  'b.org',  # few\n]\n",
        "checkpoints = 2 # mine\n[projects]\n'PROJECT' = { allow_net = 'b.org' } # few\n",
        "checkpoints = 2 # mine\nprojects = { '/other' = { gpu = true } } # few",
        "checkpoints = 2 # mine\nprojects.'PROJECT'.gpu = true # few\n",
        "checkpoints = 2 # mine\nprojects.'/other'.gpu = true # few\ngpu = true\n",
        "checkpoints = 2 # mine\n[projects.'PROJECT'.env] # few\nA = 'b'",
        "checkpoints = 2 # mine\n[projects.'PROJECT']\n[env] # few\n[projects.'/b']\n",
        "checkpoints = 2 # mine\n[projects.'/a']\n[env] # few\nA = 'b'\n[projects.'/b']\n",
    ],
)
def test_the_rest_of_the_users_file_is_kept(user, layout):
    user.file.write_bytes(layout.replace("PROJECT", str(user.project)).encode())
    before, elsewhere = user.configure().settings, user.configure(project=user.home).settings
    user.run("allow", "net", "a.org")
    assert user.configure(project=user.home).settings == elsewhere
    after = user.configure().settings
    assert after.network == ("b.org,a.org" if "b.org" in layout else "a.org")
    assert vars(after) | {"network": ""} == vars(before) | {"network": ""}
    text = user.file.read_bytes().decode()
    assert text.startswith(layout[:12])
    assert "# mine" in text
    assert "# few" in text
    assert text.count("\r\n") == (text.count("\n") if "\r\n" in layout else 0)


def test_a_second_run_changes_nothing_and_a_grant_can_be_taken_back(user):
    user.run("allow", "net", "a.org", "b.org")
    once = user.file.read_bytes()
    assert "already" in user.run("allow", "net", "a.org").output
    assert user.file.read_bytes() == once
    user.run("allow", "net", "a.org", "--remove")
    assert user.run("allow", "list").output == "net b.org\n"


@pytest.mark.parametrize(
    ("line", "kind", "value", "left"),
    [
        ("allow_net = ['a.org', 'b.org', 'a.org']", "net", "a.org", "net b.org"),
        ("allow_net = ['A.org, b.org', 'c.org']", "net", "a.org", "net c.org\nnet b.org"),
        ("allow_net = true", "net", "on", ""),
        ("allow_read = ['~/data', '/b']", "read", "../data", "read /b"),
        ("allow_read = '../data'", "read", "~/data", ""),
    ],
)
def test_a_grant_that_was_written_by_hand_is_taken_back(user, line, kind, value, left):
    user.file.write_text(f"[projects.'{user.project}']\n{line}")
    assert "Removed" in user.run("allow", kind, value, "--remove").output
    assert user.run("allow", "list").stdout.strip() == left


def test_a_host_may_be_allowed_beside_the_whole_network(user):
    user.file.write_text(f"[projects.'{user.project}']\nallow_net = 'off'")
    user.run("allow", "net", "a.org", "on")
    assert user.configure().settings.network == "on"
    user.run("allow", "net", "on", "--remove")
    assert user.configure().settings.network == "a.org"


def test_a_file_that_cannot_be_parsed_is_left_alone(user):
    user.file.write_text("not toml")
    with pytest.raises(RecoilError, match="not valid TOML"):
        user.run("allow", "read", "/a", "--project", user.project)
    assert user.file.read_text() == "not toml"


@pytest.mark.parametrize("host", ["https://a.org/x", "a.org:0", "off", ""])
def test_a_bad_host_stores_nothing(user, host):
    with pytest.raises(RecoilError, match="host"):
        user.run("allow", "net", "good.org", host)
    assert not user.file.exists()


def test_a_path_that_is_not_text_is_refused(user):
    with pytest.raises(RecoilError, match="not UTF-8"):
        user.run("allow", "read", "caf\udce9")


def test_a_linked_settings_file_stays_linked(user):
    kept = user.home / "dotfiles.toml"
    kept.write_text("")
    user.file.symlink_to(kept)
    user.run("allow", "net", "a.org")
    assert user.file.is_symlink()
    assert "a.org" in kept.read_text()


def test_a_granted_path_that_code_swaps_for_a_symlink_allows_nothing(user):
    shared = user.home / "shared"
    shared.mkdir()
    user.run("allow", "read", shared / "data")
    (shared / "data").symlink_to(user.home)
    assert user.configure(allow_write=[shared]).settings.allow_read == ()


def test_grants_made_at_the_same_time_are_all_kept(user):
    hosts = [f"host{number}.org" for number in range(6)]
    with ThreadPoolExecutor(len(hosts)) as pool:
        list(pool.map(lambda host: grants.change(user.file, user.project, "net", host), hosts))
    assert sorted(user.configure().settings.network.split(",")) == hosts
