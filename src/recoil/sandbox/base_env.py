"""The variables that the user's code starts from: few of the server's, and a private cache."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from recoil.config import Settings
from recoil.config.network import Host
from recoil.kernel.system import LINUX
from recoil.sandbox.model_caches import model_caches
from recoil.sandbox.network.hosts import HostList

CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")

_ALWAYS = (
    *("HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ", "TERM"),
    *("LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"),
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"),
    *("SYSTEMROOT", "COMSPEC", "PATHEXT", "USERPROFILE", "APPDATA", "LOCALAPPDATA"),
    *CERTIFICATES,
)
_WITH_GPU = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_HOME", "LD_LIBRARY_PATH")
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
# What libraries would otherwise keep in the home folder.
_CACHED = {
    "RECOIL_BYTECODE_CACHE": "bytecode",
    "MPLCONFIGDIR": "matplotlib",
    "XDG_CACHE_HOME": "cache",
    "XDG_CONFIG_HOME": "config",
    "XDG_DATA_HOME": "data",
    "XDG_STATE_HOME": "state",
    "IPYTHONDIR": "ipython",
    "JUPYTER_CONFIG_DIR": "jupyter",
    "SCIKIT_LEARN_DATA": "scikit-learn",
}


def inherited(settings: Settings, can_read: Callable[[Path], bool]) -> dict[str, str]:
    """The server's variables that code gets by default."""
    names = [*_ALWAYS, *(_WITH_GPU if settings.gpu else ())]
    if settings.network == "on":
        # A proxy's address may hold a password, which only --pass-env lets in.
        names += [name for name in _PROXIES if "@" not in os.environ.get(name, "")]
    variables = {"PATH": _search_path(can_read)}
    if settings.sandbox != "off":
        # Git stops at a settings file that it can see but not read.
        variables["GIT_CONFIG_GLOBAL"] = os.devnull
    variables |= _present(names)
    return variables if LINUX else _safe_to_fork(variables) | variables


def _safe_to_fork(variables: dict[str, str]) -> dict[str, str]:
    """Variables that keep a forked process from crashing on macOS.

    On macOS, asking the system for its proxies crashes a fork. Any proxy variable stops that.
    """
    has_proxy = any(name in variables for name in _PROXIES)
    return {"OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES"} | ({} if has_proxy else {"no_proxy": "*"})


def for_models(settings: Settings, can_read: Callable[[Path], bool]) -> dict[str, str]:
    """Point libraries at the user's own models, where that is allowed and stops no download."""
    variables = {}
    granted = (*settings.allow_read, *settings.allow_write)
    for cache in model_caches() if settings.sandbox != "off" else ():
        listed = HostList.parse(settings.network).allows(Host(cache.host, 443))
        online = settings.network == "on" or listed
        if used := cache.folder in granted or (not online and can_read(cache.folder)):
            variables[cache.variable] = str(cache.folder)
        # Otherwise the library retries for most of a minute before it uses its cache or fails.
        hopeless = not online and (used or settings.network == "off")
        if cache.variable == "HF_HUB_CACHE" and hopeless and cache.has_models:
            variables["HF_HUB_OFFLINE"] = "1"
    return variables


def passed(settings: Settings) -> dict[str, str]:
    """The variables that the user named with `pass_env` and `env`, which override the others."""
    return _present(list(settings.pass_env)) | settings.env


def redirected(temporary: Path, cache: Path) -> dict[str, str]:
    scratch = ("TEMP", "TMP") if os.name == "nt" else ("TMPDIR",)
    cached = {name: str(cache / folder) for name, folder in _CACHED.items()}
    return {**dict.fromkeys(scratch, str(temporary)), **cached, "MPLBACKEND": "Agg"}


def _present(names: list[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def users_search_path() -> list[str]:
    """The folders on the server's PATH, without those of the server's own virtual environment."""
    own = [os.environ.get("VIRTUAL_ENV"), sys.prefix if sys.prefix != sys.base_prefix else None]
    environments = {os.path.realpath(prefix) for prefix in own if prefix}
    return [
        folder
        for folder in dict.fromkeys(os.get_exec_path())
        if os.path.isabs(folder) and os.path.dirname(os.path.realpath(folder)) not in environments
    ]


def _search_path(can_read: Callable[[Path], bool]) -> str:
    """PATH for code. Under Landlock, a program in a hidden folder could be found but not run."""
    kept = [folder for folder in users_search_path() if can_read(Path(folder))]
    return os.pathsep.join(kept) or os.defpath
