import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.indexes import write_files, write_wheel

from recoil.environments.installed import distributions
from recoil.environments.manifest.inline import has_metadata, read_metadata
from recoil.errors import RecoilError


def script(*lines):
    return "".join(f"# {line}\n" for line in ("/// script", *lines, "///")) + "print(1)\n"


async def test_a_scripts_dependencies_go_to_a_cached_environment_of_their_own(bench, index):
    index.add_wheel("one")
    index.add_wheel("two")
    assert await bench.packages.prepare_script("print(1)", bench.project) is None
    first = await bench.packages.prepare_script(
        script('dependencies = ["one", "two"]'), bench.project
    )
    assert await bench.python("import one, two; print(1)", prepared=first) == "1"
    assert distributions.versions(await bench.environment()) == {}

    index.requests.clear()
    again = await bench.packages.prepare_script(
        script('dependencies = ["two","one"]'), bench.project
    )
    assert (again, index.requests) == (first, [])


async def test_a_local_wheel_that_was_built_again_is_installed_again(bench, index):
    for value in ("old", "newer"):
        wheel = write_wheel(bench.project, "own", "1.0", {"own.py": f"print({value!r})"})
        source = script(f'dependencies = ["./{wheel}"]')
        prepared = await bench.packages.prepare_script(source, bench.project)
        assert await bench.python("import own", prepared=prepared) == value


async def test_a_script_gets_the_python_that_it_requires(bench, other_python):
    other_python("3.9")
    prepared = await bench.packages.prepare_script(
        script('requires-python = "<3.10"'), bench.project
    )
    assert prepared.environment.version.startswith("3.9.")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["dependencies = ["], "not valid TOML"),
        (["a" + ".a" * 5000 + " = 1"], "nested too deeply"),
        (['dependencies = "one"'], "list of strings"),
        (['dependencies = ["--pre"]'], "an option"),
        (['requires-python = "new"'], "not a Python version"),
        (["[tool.uv]", 'index-url = "https://x.test"'], "own package index"),
        (['dependencies = ["absent"]'], "absent"),
    ],
)
async def test_a_faulty_block_is_refused_and_nothing_is_cached(bench, index, lines, cause):
    with pytest.raises(RecoilError, match=cause):
        await bench.packages.prepare_script(script(*lines), bench.project)
    assert not list(bench.configuration.paths.cache.glob("scripts/*"))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    names=st.lists(st.text("abc-", min_size=1, max_size=5), max_size=3),
    start=st.sampled_from(["", "\ufeff", "#!/usr/bin/env python\n", '"""Doc."""\n\n']),
    line_end=st.sampled_from(["\n", "\r\n", "  \n"]),
)
def test_a_block_reads_the_same_however_the_file_was_saved(names, start, line_end):
    source = (start + script(f"dependencies = {names}")).replace("\n", line_end)
    assert read_metadata(source).dependencies == tuple(names)


def test_an_unclosed_block_or_one_of_another_type_is_no_metadata():
    assert not has_metadata("# /// script\n# dependencies = []\nprint(1)\n# ///\n")
    assert not has_metadata("# /// scripted\n# ///\n")


async def test_a_scripts_packages_cannot_open_other_folders(bench, index, tmp_path):
    secret = write_files(tmp_path / "private", {"key": "x"})
    index.add_wheel("nosy", files={"nosy.pth": str(secret)})
    prepared = await bench.packages.prepare_script(script('dependencies = ["nosy"]'), bench.project)
    assert secret not in prepared.launch.policy.read
