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


def find_environment(project: Path, watch: FileStamps) -> Path | None:
    """The environment that Poetry made for `project` outside it."""
    pyproject = read_toml(project / "pyproject.toml", inside=project)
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


def dependencies(project: Path, pyproject: Table) -> list[str]:
    """What `poetry install` would install."""
    section = table(pyproject, "tool", "poetry")
    groups = [table(group) for group in table(section, "group").values()]
    tables = [table(section, "dependencies"), table(section, "dev-dependencies")]
    tables += [table(group, "dependencies") for group in groups if not group.get("optional")]
    return [line for each in tables for line in requirements(project, each)]


def index_urls(pyproject: Table) -> list[str]:
    sources = items(table(pyproject, "tool", "poetry").get("source"))
    return [str(source["url"]) for source in sources if "url" in table(source)]


def requirements(project: Path, stated: Table) -> list[str]:
    """A table of Poetry dependencies as standard requirements, without the optional ones."""
    return [
        _requirement(project, name, details)
        for name, value in stated.items()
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


def marker(details: Table) -> str:
    """When a dependency applies, as a standard marker."""
    pythons = [
        " and ".join(_python_marker(*found) for found in _CLAUSE.findall(specifier(alternative)))
        for alternative in re.split(r"\|+", str(details.get("python", "")))
    ]
    platforms = [
        f"sys_platform {operator or '=='} '{name}'"
        for operator, name in re.findall(r"(!=)?\s*(\w+)", str(details.get("platform", "")))
    ]
    conditions = (
        details.get("markers"),
        all(pythons) and " or ".join(pythons),
        (" and " if "!=" in "".join(platforms) else " or ").join(platforms),
    )
    return " and ".join(f"({condition})" for condition in conditions if condition)


def _requirement(project: Path, name: str, details: Table) -> str:
    extras = f"[{','.join(named)}]" if (named := strings(details.get("extras"))) else ""
    inner = f"#subdirectory={details['subdirectory']}" if "subdirectory" in details else ""
    if "path" in details:
        url = Path(os.path.normpath(project / str(details["path"]))).as_uri()
        text = f"-e {url}{extras}" if details.get("develop") else f"{name}{extras} @ {url}{inner}"
    elif "git" in details:
        url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", str(details["git"]))
        revision = details.get("rev") or details.get("tag") or details.get("branch")
        text = f"{name}{extras} @ git+{url}{f'@{revision}' if revision else ''}{inner}"
    elif "url" in details:
        text = f"{name}{extras} @ {details['url']}{inner}"
    else:
        text = name + extras + specifier(details.get("version"))
    return f"{text} ; {marker(details)}".removesuffix(" ; ")


def _python_marker(operator: str, version: str) -> str:
    """A Poetry constraint on Python as a standard marker.

    To Poetry, "3.11" means any 3.11, but ">3.11" includes 3.11.1.
    """
    is_minor = operator in ("==", "!=") and version.count(".") == 1 and "*" not in version
    return f"{'python_version' if is_minor else 'python_full_version'} {operator} '{version}'"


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
