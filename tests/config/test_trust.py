import os

import pytest

from recoil.config.trust import TrustStore, index_claim
from recoil.environments.indexes.project_indexes import project_indexes
from recoil.errors import RecoilError

WIDENING = [
    "project = '..'",
    "python = '/opt/python'",
    "toolset = 'python-executor'",
    "sandbox = 'off'",
    "sandbox = 'landlock'",
    "network = 'on'",
    "network = 'example.com'",
    "allow_read = '~'",
    "allow_write = '..'",
    "allow_socket = '/scratch/a.sock'",
    "pass_env = 'HOME'",
    "env = {A = 'b'}",
    "gpu = true",
    "memory_mb = 99999999",
    "total_memory_mb = 99999999",
    "max_processes = 257",
    "max_sessions = 257",
    "max_concurrent_cells = 101",
    "max_queued_cells = 201",
    "queue_timeout_seconds = 31",
    "idle_seconds = 9999",
    "audit_retention_days = 1",
    "mcp_config = 'servers.json'",
    "allow_tool = '*'",
    "http = '127.0.0.1:1'",
    "ray = 'local'",
    "checkpoints = 'env:A_NUMBER'",
]


@pytest.mark.parametrize("line", WIDENING)
def test_a_project_widens_nothing_until_it_is_trusted(user, monkeypatch, line):
    monkeypatch.setenv("A_NUMBER", "3")
    key = line.split()[0]
    plain = user.configure().settings
    user.project_file.write_text(line)
    untrusted = user.configure()
    assert untrusted.settings == plain
    [notice] = untrusted.notices
    assert key in notice
    assert notice.endswith(f"recoil trust --project '{user.project}'")
    user.trust()
    trusted = user.configure()
    assert getattr(trusted.settings, key) != getattr(plain, key)
    assert trusted.notices == []


def test_a_project_may_tighten_without_trust(user):
    user.file.write_text("network = 'a.org,b.org'\nallow_read = ['/a', '/b']\ngpu = true")
    user.project_file.write_text(
        "network = 'b.org'\nallow_read = '/a'\ngpu = false\nmemory_mb = 64\nsandbox = 'auto'"
    )
    configuration = user.configure()
    found = configuration.settings
    assert (found.network, found.gpu, found.memory_mb) == ("b.org", False, 64)
    assert list(map(str, found.allow_read)) == ["/a"]
    assert configuration.notices == []


def test_an_untrusted_project_cannot_tell_whether_a_variable_is_set(user, monkeypatch):
    user.project_file.write_text("[env]\nCOPY = 'env:PROBED'")
    unset = user.configure().notices
    monkeypatch.setenv("PROBED", "1")
    assert user.configure().notices == unset


@pytest.mark.parametrize("edit", ["\n# a comment", "\nnot toml"])
def test_trust_reaches_a_running_server_and_any_edit_withdraws_it(user, edit):
    user.project_file.write_text("network = 'on'\ncheckpoints = 2")
    running = user.configure()
    assert "network = 'on'" in user.run("trust").output
    assert running.refresh()
    assert running.settings.network == "on"
    user.project_file.write_text(user.project_file.read_text() + edit)
    assert running.refresh()
    assert (running.settings.network, running.settings.checkpoints) == ("off", 2)


def test_an_edit_that_keeps_size_and_time_withdraws_trust_too(user):
    user.project_file.write_text("network = 'a.org'")
    user.trust()
    running = user.configure()
    before = user.project_file.stat()
    # File systems keep coarse clocks, so it may take several edits to see one tick.
    while user.project_file.stat().st_ctime_ns == before.st_ctime_ns:
        user.project_file.write_text("network = 'b.org'")
        os.utime(user.project_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    running.refresh()
    assert running.settings.network == "off"


def test_trust_does_not_follow_a_copy_to_another_project(user):
    user.project_file.write_text("network = 'on'")
    user.trust()
    other = user.home / "other"
    other.mkdir()
    (other / "recoil.toml").write_text("network = 'on'")
    assert user.configure(project=other).settings.network == "off"


def test_a_trusted_path_that_becomes_a_symlink_allows_nothing(user):
    user.project_file.write_text("allow_write = ['out/logs']")
    user.trust()
    (user.project / "out").symlink_to(user.home)
    configuration = user.configure()
    assert configuration.settings.allow_write == ()
    assert "symlink" in configuration.notices[0]


def test_a_symlink_that_code_cannot_change_is_followed(user):
    (user.home / "data").symlink_to(user.home / "disk")
    user.file.write_text("allow_read = '~/data'")
    assert user.configure().settings.allow_read == (user.home / "disk",)


def test_a_project_file_that_is_a_pipe_or_leads_outside_is_not_read(user):
    running = user.configure()
    os.mkfifo(user.project_file)
    running.refresh()
    assert "not a regular file" in running.notices[0]
    user.project_file.unlink()
    (user.home / "private.toml").write_text("private_key_name = 1")
    user.project_file.symlink_to(user.home / "private.toml")
    running.refresh()
    assert "leads out" in running.notices[0]
    assert "private_key_name" not in running.notices[0]


def test_the_command_accepts_every_file_that_needs_it_and_can_withdraw(user):
    user.project_file.write_text("mcp_config = 'servers.json'")
    files = [user.project / name for name in (".mcp.json", ".code-executor.json", "servers.json")]
    for file in files:
        file.write_text("{}")
    store = TrustStore(user.paths)
    assert user.run("trust", "--check").exit_code == 1
    assert not any(store.is_trusted(file, b"{}") for file in files)
    user.run("trust")
    assert all(store.is_trusted(file, b"{}") for file in files)
    assert user.run("trust", "--check").exit_code == 0
    assert store.file.stat().st_mode & 0o077 == 0
    user.run("trust", "--remove")
    assert not any(store.is_trusted(file, b"{}") for file in files)


def test_trust_in_an_index_outlasts_a_new_dependency_but_not_a_new_index(user):
    def accepted():
        return TrustStore(user.paths).accepts(
            index_claim(user.project, project_indexes(user.project))
        )

    requirements = user.project / "requirements.txt"
    requirements.write_text("--index-url http://localhost:1/simple\nalpha\n")
    assert not accepted()
    assert "http://localhost:1/simple" in user.run("trust").output
    requirements.write_text("--index-url http://localhost:1/simple\nalpha\nbeta\n")
    assert accepted()
    requirements.write_text("--index-url http://localhost:2/simple\nalpha\nbeta\n")
    assert not accepted()


def test_the_command_shows_what_a_terminal_would_hide(user):
    (user.project / ".mcp.json").write_text('{"a": "\x1b[2K\u202e"}')
    assert r"\x1b[2K\u202e" in user.run("trust").output


def test_the_command_refuses_a_broken_file_and_reports_a_missing_one(user):
    assert "Nothing in" in user.run("trust").output
    user.project_file.write_text("network = 7")
    with pytest.raises(RecoilError, match="network cannot be 7"):
        user.run("trust")


def test_a_damaged_store_is_reported_and_left_alone(user):
    user.project_file.write_text("network = 'on'")
    store = TrustStore(user.paths)
    store.file.write_text('{"version": 2}')
    with pytest.raises(RecoilError, match="Upgrade Recoil"):
        user.run("trust")
    assert store.file.read_text() == '{"version": 2}'


def test_the_store_keeps_a_path_that_is_not_text_and_opens_with_a_bom(user):
    store, path = TrustStore(user.paths), user.project / "caf\udce9.json"
    store.accept(path, b"{}")
    store.file.write_bytes(b"\xef\xbb\xbf" + store.file.read_bytes())
    assert store.is_trusted(path, b"{}")
