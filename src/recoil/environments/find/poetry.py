"""Poetry's own conventions: where it keeps environments, and how it spells dependencies."""

import base64
import hashlib
import os
import re
from collections import Counter
from pathlib import Path

import platformdirs

from recoil.environments.environment import kind_of
from recoil.environments.file_stamps import FileStamps
from recoil.environments.reading import MAX_GENERATED_BYTES, Table, items, read_toml, strings, table

_CLAUSE = re.compile(r"(\^|~=|~|[<>!=]=?)?\s*(\d[\w.*+!-]*)")


def find_environment(project: Path, pyproject: Table, watch: FileStamps) -> Path | None:
    """The environment that Poetry made for `project` outside it."""
    if not table(pyproject, "tool", "poetry") and not watch.add(project / "poetry.lock").exists():
        return None
    names = (table(pyproject, *keys).get("name") for keys in (["project"], ["tool", "poetry"]))
    name = re.sub(r"[-_.]+", "-", str(next(filter(None, names), "non-package-mode"))).lower()
    digest = hashlib.sha256(os.fsencode(os.path.normcase(project))).digest()
    plain = re.sub(r'[ $`!*@"\\\r\n\t]', "_", name)[:42]
    stem = f"{plain}-{base64.urlsafe_b64encode(digest).decode()[:8]}"
    home = watch.add(_environments_folder())
    active = table(read_toml(watch.add(home / "envs.toml"), inside=None), stem).get("minor")
    made = [p for p in home.glob("*-py*") if p.name.startswith(f"{stem}-py") and kind_of(p)]
    return max(
        made, key=lambda p: (p.name == f"{stem}-py{active}", p.stat().st_mtime), default=None
    )


def requirements(project: Path, dependencies: Table) -> list[str]:
    """A table of Poetry dependencies as standard requirements, without the optional ones."""
    return [
        _requirement(project, name, details)
        for name, value in dependencies.items()
        for details in (items(value) or [table(value) or {"version": value}])
        if name != "python" and isinstance(details, dict) and not details.get("optional")
    ]


def specifier(constraint: object) -> str:
    """A Poetry constraint as a standard one. Alternatives have none, so they allow any version."""
    if not isinstance(constraint, str) or "|" in constraint:
        return ""
    return ",".join(_clause(*found) for found in _CLAUSE.findall(constraint))


def locked_versions(project: Path) -> list[str]:
    lock = read_toml(project / "poetry.lock", inside=project, limit=MAX_GENERATED_BYTES)
    packages = [table(package) for package in items(lock.get("package"))]
    counts = Counter(str(package.get("name")) for package in packages)
    return [
        f"{package['name']}=={package['version']}"
        for package in packages
        if {"name", "version"} <= package.keys()
        and counts[str(package["name"])] == 1
        and table(package, "source").get("type", "legacy") == "legacy"
    ]


def _requirement(project: Path, name: str, details: Table) -> str:
    extras = strings(details.get("extras"))
    text = f"{name}[{','.join(extras)}]" if extras else name
    if "path" in details:
        return f"{'-e ' if details.get('develop') else ''}{project / str(details['path'])}"
    if "git" in details:
        revision = details.get("rev") or details.get("tag") or details.get("branch")
        text += f" @ git+{details['git']}" + (f"@{revision}" if revision else "")
    elif "url" in details:
        text += f" @ {details['url']}"
    else:
        text += specifier(details.get("version"))
    markers = [f"({details['markers']})"] if "markers" in details else []
    pythons = _CLAUSE.findall(specifier(details.get("python")))
    markers += [f"python_version {operator} '{version}'" for operator, version in pythons]
    if "platform" in details:
        markers.append(f"sys_platform == '{details['platform']}'")
    return f"{text} ; {' and '.join(markers)}" if markers else text


def _clause(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return f"{'==' if operator in ('', '=') else operator}{version}"
    numbers = [int(part) for part in re.split(r"[^\d.]", version)[0].split(".") if part]
    last = len(numbers) - 1
    first_nonzero = next((index for index, number in enumerate(numbers) if number), last)
    raised = first_nonzero if operator == "^" else min(1, last)
    return f">={version},<{'.'.join(map(str, [*numbers[:raised], numbers[raised] + 1]))}"


def _environments_folder() -> Path:
    usual = platformdirs.PlatformDirs("pypoetry", appauthor=False, roaming=True)
    folder = os.environ.get("POETRY_CONFIG_DIR") or usual.user_config_dir
    settings = read_toml(Path(folder, "config.toml"), inside=None)
    cache = os.environ.get("POETRY_CACHE_DIR") or settings.get("cache-dir") or usual.user_cache_dir
    path = os.environ.get("POETRY_VIRTUALENVS_PATH") or table(settings, "virtualenvs").get("path")
    return Path(str(path or "{cache-dir}/virtualenvs").replace("{cache-dir}", cache)).expanduser()
