import pytest
from support.indexes import Index, write_files

from recoil.config.trust import index_claim
from recoil.environments.indexes.project_indexes import project_indexes
from recoil.errors import RecoilError

PASSWORD = "0b1e55ed-c0ffee-5ec2e7"
PROJECT = '[project]\nname = "app"\nversion = "1"\ndependencies = ["private"]\n'


@pytest.mark.parametrize("where", ["UV_INDEX_URL", "pip.conf", "uv.toml"])
async def test_the_users_index_is_used_and_its_password_kept_from_code(
    bench, index, home, monkeypatch, where
):
    index.password, index.no_store = PASSWORD, True
    url = index.url.replace("://", f"://me:{PASSWORD}@")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    if where == "pip.conf":
        write_files(home, {"pip.conf": f"[global]\nindex-url = {url}\n"})
        monkeypatch.setenv("PIP_CONFIG_FILE", str(home / "pip.conf"))
    elif where == "uv.toml":
        write_files(home, {".config/uv/uv.toml": f'[[index]]\nurl = "{url}"\ndefault = true'})
    else:
        monkeypatch.setenv(where, url)
    seen = bench.project / "seen"
    settings = "open(os.environ['XDG_CONFIG_HOME'] + '/uv/uv.toml').read()"
    code = f"import os; print(os.environ, {settings}, file=open({str(seen)!r}, 'a'))"
    index.add_sdist("private", build_code=code)
    assert (await bench.install("private")).installed == {"private": "1.0"}
    assert PASSWORD not in seen.read_text()
    assert PASSWORD not in str((await bench.prepare()).launch)


async def test_the_users_proxy_carries_downloads(bench, index, monkeypatch):
    monkeypatch.setenv("PIP_PROXY", index.url.removesuffix("/simple"))
    with pytest.raises(RecoilError):
        await bench.install("anything")
    assert index.requests[0] == f"{index.url}/anything/"  # A proxy is given the whole URL.


async def test_the_users_local_wheels_are_readable(bench, index, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", f"{index.add_wheel('shelved').parent} /no/such/folder")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert (await bench.install("shelved")).installed == {"shelved": "1.0"}
    assert index.requests == []


async def test_pips_extra_index_is_searched_as_pip_would(bench, index, tmp_path, monkeypatch):
    stale = Index(tmp_path / "stale").add_wheel("both", "1.0")
    write_files(stale.parent, {"index.html": f'<a href="{stale.name}">{stale.name}</a>'})
    index.add_wheel("both", "2.0")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", stale.parents[1].as_uri())
    assert (await bench.install("both")).installed == {"both": "2.0"}
    assert (await bench.install("both<2")).installed == {"both": "1.0"}


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": PROJECT + '[[tool.uv.index]]\nurl = "URL"\n'},
        {"pyproject.toml": PROJECT, "uv.toml": 'extra-index-url = ["URL"]'},
        {"requirements.txt": "-r more/base.txt", "more/base.txt": "--extra-index-url URL\nprivate"},
    ],
)
@pytest.mark.slow
async def test_a_projects_index_is_used_only_once_trusted(bench, index, monkeypatch, files):
    index.add_wheel("private")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}-empty")
    write_files(
        bench.project, {name: text.replace("URL", index.url) for name, text in files.items()}
    )
    for attempt in (bench.sync(), bench.install("private")):
        with pytest.raises(RecoilError, match="recoil trust"):
            await attempt
    assert index.requests == []

    claim = index_claim(bench.project, project_indexes(bench.project))
    bench.configuration.trust.accept(claim.path, claim.content)
    assert (await bench.sync()).installed == {"private": "1.0"}
    await bench.install("private>=1", save=True)
    await bench.sync()

    write_files(
        bench.project, {name: text.replace("URL", f"{index.url}2") for name, text in files.items()}
    )
    with pytest.raises(RecoilError, match="recoil trust"):
        await bench.sync()


@pytest.mark.parametrize(
    ("file", "text", "needs_trust"),
    [
        ("requirements.txt", "-i https://x.test".encode("utf-16"), True),
        ("requirements.txt", "  --index-url=\\\n  https://x.test", True),
        ("requirements.txt", "-f https://x.test", True),
        ("requirements.txt", "-r https://x.test/more.txt", True),
        ("requirements.txt", "-r ../outside.txt", True),
        ("requirements.txt", "a @ https://x.test/${UV_INDEX_A_PASSWORD}", True),
        ("requirements.txt", "# -i https://x.test\n-f wheels\n-r requirements.txt\nsix", False),
        ("requirements-dev.txt", "--trusted-host x.test", True),
        ("uv.toml", '[pip]\nindex-url = "https://x.test"', True),
        ("uv.toml", 'https-proxy = "https://x.test"', True),
        ("uv.toml", 'find-links = ["wheels"]\nprerelease = "allow"', False),
        ("pyproject.toml", '[[tool.poetry.source]]\nurl = "https://x.test"', True),
        ("environment.yml", "channels: [https://x.test]", True),
        ("environment.yml", "dependencies: [other::six]", True),
        ("environment.yml", "dependencies: [{pip: [-i https://x.test]}]", True),
        ("environment.yml", "channels: [conda-forge]\ndependencies: [conda-forge::six]", False),
    ],
)
def test_each_way_to_name_a_source_is_seen(project, file, text, needs_trust):
    assert bool(project_indexes(write_files(project, {file: text}))) == needs_trust
