import tomllib

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from support.indexes import write_files

from recoil.base.paths import Paths
from recoil.config import Configuration
from recoil.environments.find import poetry
from recoil.environments.manifest.editing import Dependency, file_to_save_in, save
from recoil.environments.manifest.requirements import parse
from recoil.errors import RecoilError
from recoil.sandbox.access import Access


@pytest.fixture
def access(tmp_path, project):
    (project / "lib").mkdir()
    configuration = Configuration(Paths.locate(tmp_path / "recoil"), {"project": project})
    return Access(configuration, tmp_path / "temporary")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (" Pandas[excel] >=2, <3 ", "Pandas[excel]<3,>=2"),
        ("a; os_name == 'nt'", 'a; os_name == "nt"'),
        ("a @ git+https://x.test/a@v1", "a @ git+https://x.test/a@v1"),
        ("./lib[more]", "LIB[more]"),
        ("-e lib", "-e LIB"),
        ("--editable=./lib", "-e LIB"),
        ("a @ LIB", "a @ LIB"),
    ],
)
def test_a_requirement_is_passed_on_in_its_standard_form(access, project, text, line):
    location = (project / "lib").as_uri()
    parsed = parse(text.replace("LIB", location), access).line
    assert parsed.replace("a@ ", "a @ ") == line.replace("LIB", location)


@pytest.mark.parametrize(
    "text",
    [
        *("", "--pre", "-r other.txt", "-i https://x.test", "-e --pre", "a --pre", "a\n--pre"),
        *("a; rm -rf x", "a b", "$(id)", "a; os_name == 'x\\n--pre'", "a @ https://x.test/${KEY}"),
        *("..", "/etc", "-e /", "a @ file:///etc", "a @ git+file:///etc", "./missing", "a" * 3000),
        *("a @ ../..", "https://x.test/a.whl", "a;" + "(" * 900),
    ],
)
def test_an_option_or_a_path_outside_is_refused(access, text):
    with pytest.raises(RecoilError):
        parse(text, access)


@settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.lists(st.sampled_from([*"a1-e .;@[]=<'\"\\\n/#", "file:", "os_name", "--"])).map("".join))
def test_any_text_becomes_one_requirement_or_a_clear_error(access, text):
    try:
        line = parse(text, access).line
    except RecoilError as error:
        assert error.next_step
    else:
        assert line.isprintable()
        assert not line.removeprefix("-e file:").startswith("-")


@pytest.mark.parametrize(
    ("constraint", "standard"),
    [
        *[("^1.2.3", ">=1.2.3,<2"), ("^0.2.3", ">=0.2.3,<0.3"), ("^0", ">=0,<1"), ("*", "")],
        *[("~1.2.3", ">=1.2.3,<1.3"), ("1.2.*", "==1.2.*"), (">= 1, <2", ">=1,<2")],
    ],
)
def test_poetrys_constraints_are_translated(constraint, standard):
    assert poetry.specifier(constraint) == standard


def saved(project, access, file, content, added=(), removed=()):
    write_files(project, {file: content})
    entries = [Dependency(Requirement(text), "9.0") for text in added]
    save(file_to_save_in(project, access), entries, removed)
    return (project / file).read_bytes()


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\r"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")]
)
def test_saving_in_requirements_keeps_all_else(project, access, encoding, line_end):
    before = "# café\r\nA_b==1  # why\r\nkept<2\r\ngone==1 \\\r\n  --hash=sha256:0\r\n-e ./lib"
    after = "# café\r\na-b>=2  # why\r\nkept<2\r\n-e ./lib\r\nnew>=9.0\r\n"
    before, after = (text.replace("\r\n", line_end) for text in (before, after))
    changes = (["a-b>=2", "kept", "new"], ["gone"])
    content = saved(project, access, "requirements.txt", before.encode(encoding), *changes)
    assert content == after.encode(encoding)


def test_a_changed_requirement_keeps_its_options_and_loses_its_old_hashes(project, access):
    before = "# in C:\\\na==1 --config-settings=x=y \\\n  --hash=sha256:0  # why\n"
    after = saved(project, access, "requirements.txt", before, ["a>=2"])
    assert after == b"# in C:\\\na>=2 --config-settings=x=y  # why\n"


def test_a_local_folder_has_one_line_which_a_removal_takes_out(project, access):
    file = write_files(project, {"requirements.txt": "-e ./lib/  # ours\n./other\n"})
    file, folder = file / "requirements.txt", project / "lib"
    save(file, [Dependency(Requirement("local[x]"), path=folder)], [])
    assert file.read_text() == "./other\n./lib[x]\n"
    save(file, [], ["local", folder])
    assert file.read_text() == "./other\n"


def test_an_empty_list_in_pyproject_does_not_displace_requirements(project, access):
    write_files(project, {"pyproject.toml": "[project]\ndependencies = []"})
    assert saved(project, access, "requirements.txt", "kept", ["new"]) == b"kept\nnew>=9.0\n"


@given(
    names=st.lists(st.sampled_from(["a", "gone", "c"]), unique=True),
    gaps=st.lists(
        st.sampled_from(["", " ", "\n  ", " # why\n", "\n# note\n"]), min_size=7, max_size=7
    ),
    last_comma=st.booleans(),
)
@example(names=["a"], gaps=[" ", *[""] * 5, " # why\n"], last_comma=False)
@example(names=["a"], gaps=["\n  ", *[""] * 5, "\n  # note\n"], last_comma=False)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
def test_a_list_stays_whole_however_it_is_laid_out(project, access, names, gaps, last_comma):
    listed = ",".join(f'{gaps[2 * n]}"{name}"{gaps[2 * n + 1]}' for n, name in enumerate(names))
    before = f"[project]\ndependencies = [{listed}{',' if names and last_comma else ''}{gaps[6]}]\n"
    after = saved(project, access, "pyproject.toml", before, ["new"], ["gone"]).decode()
    kept = [name for name in names if name != "gone"]
    assert tomllib.loads(after)["project"]["dependencies"] == [*kept, "new>=9.0"]
    assert "gone" in names or after.count("#") == before.count("#")


def test_saving_in_pyproject_keeps_all_else(project, access):
    before = (
        '# top\n[project]\ndependencies = [\n    "a==1",  # why\n    "gone",\n]\n\n[tool.x]\ny=1\n'
    )
    after = before.replace("a==1", "a>=2").replace('"gone"', '"new[x]>=9.0"')
    assert (
        saved(project, access, "pyproject.toml", before, ["a>=2", "new[x]"], ["gone"])
        == after.encode()
    )


def test_saving_in_a_poetry_project_uses_its_table(project, access):
    before = '[tool.poetry.dependencies]\npython = "^3.9"\nGone = "*"\n'
    content = saved(project, access, "pyproject.toml", before, ["new", "b[x]<2"], ["gone"])
    expected = {"python": "^3.9", "new": ">=9.0", "b": {"version": "<2", "extras": ["x"]}}
    assert tomllib.loads(content.decode()) == {"tool": {"poetry": {"dependencies": expected}}}


@pytest.mark.parametrize(
    ("before", "added", "after"),
    [
        (["uvicorn[standard]>=0.20"], "uvicorn>=0.30", ["uvicorn[standard]>=0.30"]),
        (["uvloop>=0.17; os_name != 'nt'"], "uvloop>=0.19", ['uvloop>=0.19; os_name != "nt"']),
        (["a[x]>=1,<2"], "a[y]", ["a[x,y]<2,>=1"]),
        (
            ["a<2; python_version < '3'", "a>=2; python_version >= '3'"],
            "a>=3",
            ["a<2; python_version < '3'", 'a>=3; python_version >= "3"'],
        ),
    ],
)
def test_saving_keeps_what_the_request_leaves_unsaid(project, access, before, added, after):
    lines = saved(project, access, "requirements.txt", "\n".join(before), [added])
    assert lines.decode().splitlines() == after
    text = saved(project, access, "pyproject.toml", f"[project]\ndependencies = {before}", [added])
    assert tomllib.loads(text.decode())["project"]["dependencies"] == after


def test_saving_reaches_a_table_that_is_split_or_inline(project):
    before = "[project]\n[tool]\nuv = {package = false}\n[project.urls]\n"
    file = write_files(project, {"pyproject.toml": before}) / "pyproject.toml"
    save(
        file, [Dependency(Requirement("a>1")), Dependency(Requirement("b"), path=project / "b")], []
    )
    assert tomllib.loads(file.read_text()) == {
        "project": {"dependencies": ["a>1", "b"], "urls": {}},
        "tool": {"uv": {"package": False, "sources": {"b": {"path": "./b"}}}},
    }


def test_a_removal_reaches_every_list(project, access):
    before = """[project]\ndependencies = []\n[project.optional-dependencies]\nfast = ["gone"]
[tool.uv]\ndev-dependencies = ["gone"]\n[tool.poetry.group.dev.dependencies]\ngone = "*"\n"""
    assert b"gone" not in saved(project, access, "pyproject.toml", before, removed=["gone"])


def test_saving_for_poetry_keeps_an_entrys_details(project, access):
    before = """[tool.poetry.dependencies]
a = {version = "^1", extras = ["x"], python = "^3.9", optional = true}
b = [{version = "^1", python = "<3"}, {version = "^2", python = ">=3"}]
"""
    added = ["a>=2", "b>=3", "c @ git+https://h/c.git@v1#subdirectory=lib"]
    text = saved(project, access, "pyproject.toml", before, added).decode()
    assert tomllib.loads(text)["tool"]["poetry"]["dependencies"] == {
        "a": {"version": ">=2", "extras": ["x"], "python": "^3.9", "optional": True},
        "b": [{"version": "^1", "python": "<3"}, {"version": ">=3", "python": ">=3"}],
        "c": {"git": "https://h/c.git", "rev": "v1", "subdirectory": "lib"},
    }


@pytest.mark.parametrize(
    ("python", "applies"),
    [
        (">=3.11.4", True),
        (">=3.11.8", False),
        ("3.11", True),
        ("<3.9 || >=3.12", False),
        ("~3.8 || ^3.11", True),
    ],
)
def test_poetrys_python_restrictions_are_translated(project, python, applies):
    [line] = poetry.requirements(project, {"a": {"version": "*", "python": python}})
    here = {"python_version": "3.11", "python_full_version": "3.11.7"}
    assert Requirement(line).marker.evaluate(here) is applies


def test_poetrys_paths_and_repositories_keep_their_details(project):
    stated = {
        "a": {"git": "git@h:me/a.git", "tag": "v1", "subdirectory": "lib"},
        "b": {"path": "b", "extras": ["x"], "platform": "win32"},
    }
    assert poetry.requirements(project, stated) == [
        "a @ git+ssh://git@h/me/a.git@v1#subdirectory=lib",
        f"b[x] @ {(project / 'b').as_uri()} ; (sys_platform == 'win32')",
    ]


def test_an_entry_is_saved_in_the_file_where_it_stands(project, access):
    files = {
        "base/é app.txt": "\ufeff-r ../requirements.txt\r\nA==1 # why\r\ngone\r\n",
        "pins.txt": "b==1\ngone==1\n",
        "requirements-dev.txt": "-r requirements.txt\nc==1\ngone",
    }
    write_files(project, files)
    main = '-r "base/é app.txt"\n--constraint=pins.txt\nb\n'
    after = saved(project, access, "requirements.txt", main, ["a==2", "b[x]==2", "c==2"], ["gone"])
    assert after.decode() == main.replace("\nb\n", "\nb[x]==2\nc==2\n")
    assert [(project / name).read_bytes().decode() for name in files] == [
        "\ufeff-r ../requirements.txt\r\na==2 # why\r\n",
        "b==2\ngone==1\n",
        "-r requirements.txt\nc==2\n",
    ]
