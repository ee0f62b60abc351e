"""The user's own index, proxy and certificate settings, uv's and pip's, in uv's terms."""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import tomlkit

from recoil.environments import reading
from recoil.environments.reading import Table, items, read_text, read_toml, strings, table

_CONNECTION_VARIABLES = re.compile(
    r"(?i:(https?|all|no)_proxy)|SSL_(CERT_FILE|CERT_DIR|CLIENT_CERT)|GIT_SSL_CAINFO"
    r"|(REQUESTS|CURL)_CA_BUNDLE|NETRC"
)
_UV_VARIABLES = re.compile(
    r"UV_(INDEX(_\w+)?|DEFAULT_INDEX|EXTRA_INDEX_URL|FIND_LINKS|NO_INDEX|INSECURE_HOST|OFFLINE"
    r"|NATIVE_TLS|SYSTEM_CERTS|HTTP_\w+|KEYRING_PROVIDER|EXCLUDE_NEWER|PRERELEASE|RESOLUTION"
    r"|TORCH_BACKEND|(BUILD_)?CONSTRAINT|PYTHON_DOWNLOADS|PYTHON_INSTALL_MIRROR)"
)
_PRIVATE_VARIABLES = re.compile(r"(?i:\w+_proxy)|SSL_CLIENT_CERT|NETRC|\w+_(USERNAME|PASSWORD)")
_USER_INFO = re.compile(r"(?<=://)[^/\s\"']*@")
_INDEX_VARIABLES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
_NAMED_INDEX = re.compile(r"(?:(?P<name>[\w.-]+)=)?(?P<url>.+)")
_UNIQUE_KEYS = ("name", "default")
_CACHE_CONTROL = {"api": "max-age=0", "files": "max-age=31536000, immutable"}
# pip's settings that would put packages or files somewhere other than the environment.
_PIP_PLACES = ("user", "target", "prefix", "root", "python", "config-file", "cache-dir", "log")
_PIP_VARIABLES = {
    "cert": ("SSL_CERT_FILE",),
    "client-cert": ("SSL_CLIENT_CERT",),
    "proxy": ("HTTP_PROXY", "HTTPS_PROXY"),
}


@dataclass(frozen=True)
class UserIndexes:
    """The user's installer settings: variables, uv's settings, and the files that they name."""

    variables: dict[str, str]
    # The keys of a user-level uv.toml.
    uv_settings: Table
    # The certificates, local indexes and the like that these settings name.
    files: tuple[Path, ...]

    @property
    def locations(self) -> list[str]:
        """The URLs and paths of the indexes, and of the pages of links."""
        settings, links = self.uv_settings, self.variables.get("UV_FIND_LINKS", "")
        return [*_locations(settings), *_locations(table(settings, "pip")), *links.split(",")]

    def without_credentials(self) -> "UserIndexes":
        """A copy without passwords, proxies or keys, which still finds downloads in the cache."""
        public = {n: v for n, v in self.variables.items() if not _PRIVATE_VARIABLES.fullmatch(n)}
        private = {Path(v) for n, v in self.variables.items() if n not in public}
        return UserIndexes(
            {name: _USER_INFO.sub("", value) for name, value in public.items()},
            tomllib.loads(_USER_INFO.sub("", tomlkit.dumps(self.uv_settings))),
            tuple(file for file in self.files if file not in private),
        )


def read_user_indexes(*, project_has_index: bool) -> UserIndexes:
    """Read the user's uv and pip settings. Where both set a key, uv's wins."""
    pip, settings, variables = _pip_settings(), _uv_settings(), connection_variables()
    variables |= {name: v for name, v in os.environ.items() if _UV_VARIABLES.fullmatch(name)}
    settings.pop("required-version", None)  # It is about the user's own uv.
    if not any(key in settings for key in ("index", "index-url")):
        settings = _translated(pip) | settings
        # pip takes the best version from any index. A project's own index keeps its precedence.
        if "extra-index-url" in pip and not project_has_index:
            settings.setdefault("index-strategy", "unsafe-best-match")
    settings = _with_cacheable_indexes(settings, variables)
    variables = {name: value for name, value in variables.items() if name not in _INDEX_VARIABLES}
    locations = [*variables.values(), *_locations(settings), *_locations(table(settings, "pip"))]
    return UserIndexes(variables, settings, tuple(local_files(locations)))


def local_files(values: Iterable[str]) -> Iterator[Path]:
    """The existing files and folders that settings name, alone or in lists."""
    for value in values:
        for word in {value, *re.split(r"[\s,=]+", value)}:
            is_url = word.startswith("file:")
            path = reading.path_of_url(word) if is_url else Path(word)
            if path.is_absolute() and os.path.exists(path):
                # A local index links to files that usually lie beside it.
                yield path.parent if path.name == "simple" else path


def pip_variables() -> dict[str, str]:
    """The user's settings as pip itself takes them."""
    settings = {key: value for key, value in _pip_settings().items() if key not in _PIP_PLACES}
    own = {f"PIP_{key.upper().replace('-', '_')}": value for key, value in settings.items()}
    return connection_variables() | own


def connection_variables() -> dict[str, str]:
    """How to reach any server: proxies and certificates."""
    pip = _pip_settings()
    found = {n: pip[key] for key, names in _PIP_VARIABLES.items() if key in pip for n in names}
    if bundle := os.environ.get("REQUESTS_CA_BUNDLE"):
        found.setdefault("SSL_CERT_FILE", bundle)
    if (netrc := Path.home() / ".netrc").is_file():
        found["NETRC"] = str(netrc)
    return found | {n: v for n, v in os.environ.items() if _CONNECTION_VARIABLES.fullmatch(n)}


def _uv_settings() -> Table:
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true"):
        return {}
    home = os.environ.get("APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME")
    usual = Path(home or Path.home() / ".config", "uv", "uv.toml")
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return read_toml(Path(chosen), inside=None)
    files = (Path("/etc/uv/uv.toml"), Path("/etc/xdg/uv/uv.toml"), usual)
    return {key: value for file in files for key, value in read_toml(file, inside=None).items()}


def _pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for file in _pip_files():
        try:
            parser.read_string(read_text(file, inside=None) or "")
        except configparser.Error as error:  # Its message quotes the line, maybe a password.
            raise reading.unreadable(file, "it is not an INI file", "Correct the file.") from error
    sections = (parser.items(name) for name in ("global", "install") if parser.has_section(name))
    pairs = [pair for section in sections for pair in section]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in pairs if value}


def _pip_files() -> list[Path]:
    """The paths of pip's settings files, weakest first."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    usual = platformdirs.PlatformDirs("pip", appauthor=False, roaming=True, multipath=True)
    folders = [*map(Path, usual.site_config_dir.split(os.pathsep)), Path("/etc")]
    if not (chosen and os.path.exists(chosen)):
        folders.append(Path.home() / ".pip")
        if sys.platform == "darwin":
            folders.append(Path.home() / ".config" / "pip")
        folders.append(usual.user_config_path)
    return [*(folder / name for folder in folders), *([Path(chosen)] if chosen else [])]


def _translated(pip: dict[str, str]) -> Table:
    def present(key: str) -> list[str]:
        """The sources under `key` that exist. pip skips a missing local one, where uv fails."""
        values = pip.get(key, "").split()
        return [v for v in values if v.startswith("http") or any(local_files([v]))]

    settings = {
        "index-url": pip.get("index-url"),
        "extra-index-url": present("extra-index-url"),
        "find-links": present("find-links"),
        "allow-insecure-host": pip.get("trusted-host", "").split(),
        "no-index": pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
    }
    return {key: value for key, value in settings.items() if value}


def _with_cacheable_indexes(settings: Table, variables: dict[str, str]) -> Table:
    """Every index as an `[[index]]` table, strongest first, that uv caches whatever it is told.

    The last step of an install runs offline, and some indexes answer with `no-store`.
    """

    def tables(texts: list[str], **more: bool) -> list[Table]:
        found = filter(None, map(_NAMED_INDEX.fullmatch, texts))
        return [{k: v for k, v in index.groupdict().items() if v} | more for index in found]

    default = variables.get("UV_DEFAULT_INDEX") or variables.get("UV_INDEX_URL")
    extra = f"{variables.get('UV_INDEX', '')} {variables.get('UV_EXTRA_INDEX_URL', '')}"
    indexes = tables(extra.split()) + tables([default or ""], default=True)
    indexes += map(table, items(settings.get("index")))
    indexes += tables(strings(settings.get("extra-index-url")))
    indexes += tables(strings([settings.get("index-url")]), default=True)
    kept: list[Table] = []
    for index in indexes:  # In one file, uv refuses a second default or a repeated name.
        if not any(index.get(k) and index[k] == old.get(k) for old in kept for k in _UNIQUE_KEYS):
            kept.append({"cache-control": _CACHE_CONTROL} | index)
    rest = {k: v for k, v in settings.items() if k not in ("index-url", "extra-index-url")}
    return rest | {"index": kept}


def _locations(settings: Table) -> Iterator[str]:
    yield from (str(table(index).get("url")) for index in items(settings.get("index")))
    yield str(settings.get("index-url"))
    for key in ("extra-index-url", "find-links"):
        yield from map(str, items(settings.get(key)))
