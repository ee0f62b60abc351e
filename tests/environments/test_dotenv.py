import pytest
from support.indexes import write_files
from support.pythons import make_venv

from recoil.render.notices import word_all

CLEAN = 'export A=café\n\n# note\nB="two\nlines"\nC=${A}-${MISSING:-x} # why\n'


@pytest.fixture
def variables(bench):
    make_venv(bench.project / ".venv")

    async def load(content):
        write_files(bench.project, {".env": content})
        prepared = await bench.prepare()
        loaded = dict(prepared.launch.variables)
        said = " ".join(word_all(prepared.notices))
        return {name: loaded[name] for name in prepared.dotenv.at_launch.variables}, said

    return load


async def test_a_file_as_people_save_it_reads_like_a_clean_one(variables):
    windows = CLEAN.replace("\n", "\r\n")
    for content in (CLEAN, windows, "\ufeff" + windows, windows.encode("utf-16")):
        assert await variables(content) == ({"A": "café", "B": "two\nlines", "C": "café-x"}, "")


async def test_an_edit_is_seen_at_once(variables):
    assert (await variables("A=1"))[0] == {"A": "1"}
    assert (await variables("A=22"))[0] == {"A": "22"}


async def test_names_expand_from_the_sandbox_and_not_from_the_server(variables, bench, monkeypatch):
    monkeypatch.setenv("SERVER_ONLY", "private")
    loaded, _ = await variables("A=${SERVER_ONLY}\nB=${VIRTUAL_ENV}")
    assert loaded == {"A": "", "B": str(bench.project / ".venv")}


async def test_a_faulty_line_is_named_and_the_rest_is_kept(variables):
    loaded, notices = await variables("A=1\n\nnot a setting\nB=\0\nC=3\n")
    assert loaded == {"A": "1", "C": "3"}
    assert "line 3, 4 of .env" in notices


async def test_a_file_that_expands_without_end_is_refused(variables):
    loaded, notices = await variables("A=xx\n" + "A=${A}${A}\n" * 60)
    assert (loaded, "120 KiB" in notices) == ({}, True)


async def test_a_link_is_followed_only_within_the_allowed_folders(bench, tmp_path):
    write_files(tmp_path, {"outside.env": "A=outside", f"{bench.project}/dev.env": "A=inside"})
    link = bench.project / ".env"
    link.symlink_to("dev.env")
    assert dict((await bench.prepare()).launch.variables)["A"] == "inside"
    link.unlink()
    link.symlink_to(tmp_path / "outside.env")
    prepared = await bench.prepare()
    assert "A" not in dict(prepared.launch.variables)
    assert "outside the allowed folders" in word_all(prepared.notices)[0]


async def test_secrets_are_learned_before_anything_runs(bench):
    write_files(bench.project, {".env": "API_KEY=f81d4fae7dec11d0a765"})
    bench.resolver.learn_secrets(bench.project)
    assert bench.masker.mask("f81d4fae7dec11d0a765") == "[masked:API_KEY]"


async def test_a_bare_name_expands_only_if_it_is_a_variable(variables, bench):
    lines = "A=1\nB=\"$A/$PWD\"\nC='$A'\nD=pa$$A$WORD$Ab\nMORE=$MORE:x"
    expected = {"A": "1", "B": f"1/{bench.project}", "C": "$A", "D": "pa$$A$WORD$Ab", "MORE": ":x"}
    assert await variables(lines) == (expected, "")


async def test_none_is_loaded_beside_a_file_that_it_would_override(variables, bench):
    write_files(
        bench.project, dict.fromkeys([".env.example", ".env.bak", ".envrc", ".env.d/a"], "")
    )
    assert await variables("A=1") == ({"A": "1"}, "")
    for name in (".env.local", "staging.env", ".env-prod"):
        write_files(bench.project, {name: "API_KEY=made-up-value-1"})
        prepared = await bench.prepare()
        assert "A" not in dict(prepared.launch.variables)
        assert f"override {name}." in word_all(prepared.ignored)[0]
        (bench.project / name).unlink()
    assert bench.masker.mask("made-up-value-1") == "[masked:API_KEY]"


async def test_a_passed_variable_that_the_server_lacks_is_named(open_bench, monkeypatch):
    monkeypatch.setenv("PRESENT", "1")
    bench = await open_bench(pass_env=["PRESENT", "NEVER_SET"])
    make_venv(bench.project / ".venv")
    assert [notice.fields for notice in (await bench.prepare()).ignored] == [
        {"names": ["NEVER_SET"]}
    ]
