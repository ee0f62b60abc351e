"""Where the user's conda, mamba and micromamba keep their environments and settings."""

import os
from pathlib import Path

from recoil.environments.environment import kind_of
from recoil.environments.file_stamps import FileStamps
from recoil.environments.reading import read_text, read_yaml, strings

_DISTRIBUTIONS = ("miniforge3", "miniconda3", "anaconda3")
_HOMEBREW = ("/opt/homebrew", "/usr/local")
_USUAL_ROOTS = (
    "~/.local/share/mamba",
    "~/micromamba",
    "~/miniforge3",
    "~/mambaforge",
    "~/miniconda3",
    "~/anaconda3",
    "~/.conda",
    "/opt/conda",
    *(f"{parent}/{name}" for parent in ("/opt", "~/opt") for name in _DISTRIBUTIONS),
    *(f"{brew}/anaconda3" for brew in _HOMEBREW),
    *(f"{brew}/Caskroom/{name}/base" for brew in _HOMEBREW for name in ("miniforge", "miniconda")),
)
_SETTINGS_FILES = ("~/.mambarc", "~/.condarc", "~/.conda/.condarc", "~/.config/conda/.condarc")


def settings_files() -> list[Path]:
    """The user's conda settings, strongest first."""
    names = [*_variables("MAMBARC", "CONDARC"), *_SETTINGS_FILES]
    files = [*map(_expand, names), *(root / ".condarc" for root in _roots())]
    return [file for file in dict.fromkeys(files) if os.path.isfile(file)]


def setting(key: str) -> list[str]:
    """A list from the user's conda settings."""
    tables = (read_yaml(file, inside=None) for file in settings_files())
    return [value for table in tables for value in strings(table.get(key))]


def environments(watch: FileStamps | None = None) -> list[tuple[str, Path]]:
    """The name and prefix of each of the user's conda environments, in order of precedence."""
    watch = watch or FileStamps()
    listed = os.pathsep.join(_variables("CONDA_ENVS_PATH", "CONDA_ENVS_DIRS")).split(os.pathsep)
    homes = [_expand(home) for home in (*listed, *setting("envs_dirs")) if home]
    homes += [root / "envs" for root in _roots()]
    found = [("base", root) for root in _roots()]
    found += [(p.name, p) for home in homes for p in sorted(watch.add(home).glob("*"))]
    registered = read_text(watch.add(_expand("~/.conda/environments.txt")), inside=None) or ""
    found += [(Path(line).name, Path(line)) for line in registered.splitlines() if line]
    usable = ((name, prefix.resolve()) for name, prefix in found if kind_of(prefix) == "conda")
    return list(dict.fromkeys(usable))


def find(name: str, watch: FileStamps | None = None) -> Path | None:
    return next((prefix for known, prefix in environments(watch) if known == name), None)


def program_folders() -> list[Path]:
    """The usual folders of conda, mamba and micromamba, for a PATH that lacks them."""
    inside = (root / name for root in _roots() for name in ("condabin", "bin", "Scripts"))
    return [*inside, _expand("~/.local/bin"), *(Path(brew, "bin") for brew in _HOMEBREW)]


def _roots() -> list[Path]:
    roots = [_expand(root) for root in _variables("MAMBA_ROOT_PREFIX", "CONDA_ROOT")]
    programs = map(Path, _variables("CONDA_EXE", "MAMBA_EXE"))
    roots += [program.parent.parent for program in programs]
    folders = map(Path, os.get_exec_path())
    roots += [f.parent for f in folders if f.is_absolute() and os.path.isfile(f / "conda")]
    return [*roots, *map(_expand, _USUAL_ROOTS)]


def _variables(*names: str) -> list[str]:
    return [os.environ[name] for name in names if os.environ.get(name)]


def _expand(path: str) -> Path:
    return Path(os.path.expanduser(os.path.expandvars(path)))
