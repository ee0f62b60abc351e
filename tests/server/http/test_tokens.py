import json
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from recoil.base.paths import Paths
from recoil.cli.main import main
from recoil.config.tokens import TokenStore, digest_of
from recoil.errors import RecoilError


def token(*words):
    return CliRunner().invoke(main, ["token", *words])


@pytest.fixture
def store():
    return TokenStore(Paths.locate())


def test_add_prints_the_token_alone_and_stores_only_its_hash(store, home):
    [secret] = token("add", "ada").stdout.splitlines()
    stored = json.loads(store.file.read_text())
    assert (stored["version"], stored["tokens"][0]["sha256"]) == (1, digest_of(secret))
    assert stat.S_IMODE(store.file.stat().st_mode) == 0o600
    assert not [file for file in home.rglob("*") if file.is_file() and secret in file.read_text()]
    assert token("list").stdout.startswith("ada  added ")


def test_a_name_has_one_token_at_a_time():
    first = token("add", "ada").stdout
    assert "recoil token revoke ada" in token("add", "ada").stderr
    assert "only in case" in token("add", "Ada").stderr
    assert token("revoke", "ada").exit_code == 0
    assert (token("list").stdout, "revoked" in token("list", "--all").stdout) == ("", True)
    again = token("add", "ada")
    assert again.stdout != first
    assert "opens the same files" in again.stderr


def test_revoking_an_unknown_name_fails():
    result = token("revoke", "nobody")
    assert (result.exit_code, "no token named 'nobody'" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    "name",
    ["", ".", "..", "../bo", "a/b", "a\\b", "a b", "a\n", "é", "nul", "COM1.x", "a.", "a" * 65],
)
def test_a_name_that_is_no_safe_folder_is_refused(name, store):
    result = token("add", "--", name)
    assert (result.exit_code, result.stdout, store.read()) == (1, "", [])


@given(st.text("aZ9._@-/\\ \0~", max_size=6))
def test_any_accepted_name_is_one_folder_below_the_owners(tmp_path_factory, name):
    paths = Paths.locate(tmp_path_factory.mktemp("names"))
    try:
        TokenStore(paths).add(name)
    except RecoilError as error:
        assert "cannot name an owner" in error.cause
    else:
        assert paths.for_owner(name).data.resolve().parent == paths.data / "owners"


def test_commands_at_the_same_time_lose_no_token(store):
    with ThreadPoolExecutor(8) as pool:
        secrets = list(pool.map(store.add, [f"owner{number}" for number in range(16)]))
    assert {each.sha256 for each in store.read()} == set(map(digest_of, secrets))


@pytest.mark.parametrize("content", ["", "[]", '{"version": 2, "tokens": []}'])
def test_a_store_in_an_unknown_format_is_left_as_it_is(store, content):
    store.add("ada")
    store.file.write_text(content)
    assert str(store.file) in token("add", "bo").stderr
    assert store.file.read_text() == content


def test_purge_deletes_the_files_of_a_revoked_owner_only(store):
    workspaces = [Paths.locate().for_owner(name).workspace for name in ("ada", "bo")]
    for workspace in workspaces:
        store.add(workspace.parent.name)
        workspace.mkdir(parents=True)
    assert "still has a token" in token("purge", "ada", "--yes").stderr
    store.revoke("ada")
    assert token("purge", "ada", "--yes").exit_code == 0
    assert list(map(Path.exists, workspaces)) == [False, True]


def test_a_project_goes_to_a_lone_owner_and_stays_theirs_until_they_are_purged(store, project):
    store.add("ada")
    store.add("scraper", metrics_only=True)
    store.offer_project("ada", project)
    store.revoke("ada")
    store.add("bo")
    for folder in (project, project / "inner", project.parent):
        store.offer_project("bo", folder)
        assert store.owner_of(folder) == "ada"
    store.purge("ada")
    store.offer_project("bo", project)
    assert store.owner_of(project) == "bo"


def test_an_owner_with_files_in_their_workspace_is_not_moved_to_the_project(store, project):
    store.add("ada")
    (Paths.locate().for_owner("ada").workspace / "data").mkdir(parents=True)
    store.offer_project("ada", project)
    assert store.owner_of(project) is None
