import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recoil.base.scratch import temporary_folder
from recoil.config import Configuration, grants
from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.access import Access


def test_code_gets_few_of_the_servers_variables(place, monkeypatch):
    server = {"API_TOKEN": "t", "WANTED": "w", "TZ": "UTC", "PYTHONPATH": "/x", "PYTHONHOME": "/x"}
    for name, value in {**server, "VIRTUAL_ENV": "/usr/local"}.items():
        monkeypatch.setenv(name, value)
    folders = [f"{sys.prefix}/bin", "/usr/local/bin", f"{place.home}/bin", ".", "/usr/bin"]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    access = place.access(pass_env=["WANTED", "UNSET"], env={"OWN": "o"}, allow_read=[sys.prefix])
    variables = access.variables()
    assert variables.keys() & {*server, "VIRTUAL_ENV", "UNSET", "OWN"} == {"WANTED", "TZ", "OWN"}
    assert variables["PATH"] == "/usr/bin"
    assert variables["TMPDIR"] == str(place.temporary)


def test_a_proxys_password_is_not_passed_unasked(place, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://proxy.test")
    monkeypatch.setenv("HTTPS_PROXY", "http://ada:password@proxy.test")
    assert "HTTP_PROXY" not in place.access().variables()
    variables = place.access(network="on").variables()
    assert variables.keys() & {"HTTP_PROXY", "HTTPS_PROXY"} == {"HTTP_PROXY"}


def test_the_cache_lasts_and_is_private_to_the_project(place):
    cache = Path(place.access().variables()["MPLCONFIGDIR"]).parent
    assert cache in place.access().policy().write
    assert cache not in place.access(project=place.temporary).policy().write
    assert str(cache) not in str(place.access().inherited_variables())


def test_the_policy_changes_when_the_user_allows_more_and_only_then(place):
    configuration = Configuration(place.paths, {"project": place.project})
    access = Access(configuration, place.temporary)
    before = access.policy()
    assert before == place.access().policy()
    grants.change(configuration.user_file, place.project, "read", str(place.home))
    configuration.refresh()
    assert set(access.policy().read) - set(before.read) == {place.home}


def test_tool_paths_stay_inside_the_allowed_folders(place):
    (place.project / "link").symlink_to(place.home)
    (place.project / "loop").symlink_to("loop")
    access = place.access(allow_read=[place.home / "data"])
    assert access.resolve("a/../new é", write=True) == place.project / "new é"
    assert access.resolve("~/data/x") == place.home / "data/x"
    assert access.resolve(".git/config") == place.project / ".git/config"
    for path, write, reason in (
        ("../x", False, "recoil allow read"),
        (f"{place.project}-next/x", False, "outside"),
        ("link/x", False, "outside"),
        ("~/data/x", True, "recoil allow write"),
        (".git/hooks/pre-commit", True, "read-only"),
        ("sub/.GIT/config", True, "read-only"),
        ("a\0b", False, "character"),
        ("loop/x", False, "symbolic links"),
        ("loop/../link/x", False, "outside|loop"),
        ("x" * 5000, False, "too long"),
    ):
        with pytest.raises(RecoilError, match=reason) as refusal:
            access.resolve(path, write=write)
        assert refusal.value.code == ErrorCode.FILE_ERROR


def test_no_setting_lets_a_tool_reach_recoils_files(place):
    own = place.paths
    access = place.access(allow_write=[place.home, own.config / "tokens", own.environments / "a"])
    assert access.resolve(own.environments / "a/file", write=True)
    for folder in (own.config, own.audit, own.saves, own.for_owner("bo").workspace):
        with pytest.raises(RecoilError, match="Recoil's own files"):
            access.resolve(folder / "tokens")


def test_no_spelling_of_a_path_leads_out(place):
    (place.project / "out").symlink_to(place.home)
    (place.project / "loop").symlink_to("loop")
    access, names = place.access(), ["..", ".", "", "out", "loop", "a", "my project", "~", "\ud800"]

    @given(st.lists(st.sampled_from(names)))
    def check(parts):
        try:
            resolved = access.resolve("/".join(parts))
        except RecoilError as refusal:
            assert refusal.code == ErrorCode.FILE_ERROR
        else:
            assert Path(os.path.realpath(resolved)).is_relative_to(place.project)

    check()


def test_recoils_files_stay_closed_in_another_case(place):
    access = place.access(allow_write=[place.home, place.home / ".RECOIL/config/tokens"])
    for name in (".Recoil/Config/recoil.toml", ".RECOIL/config/tokens"):
        with pytest.raises(RecoilError, match="Recoil's own files"):
            access.resolve(place.home / name, write=True)


def test_a_long_tmpdir_leaves_room_for_sockets(tmp_path, monkeypatch):
    (long := tmp_path / ("x" * 50)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    with temporary_folder() as folder:
        assert len(f"{folder}/pymp-12345678/listener-12345678") <= 103
