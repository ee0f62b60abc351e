"""Finding the password in `scheme://user:password@host`."""

import re

_MAX_USER_CHARS = 256
# Registries hand out passwords of well over a thousand characters.
_MAX_PASSWORD_CHARS = 4096

_NEVER = r"""\s/?#"'`<>\\\[\]"""
# The user may be a token that is masked already.
_USER = rf"(?:[^{_NEVER}:]|\[masked:[\w.-]+\]){{0,{_MAX_USER_CHARS}}}+"
# Digits and a separator are a port in a list or a table, as in `http://host:80,me@example.com`.
_NO_PORT = r"(?![0-9]{1,5}[,;|)])"
_CHARACTER = rf"[^{_NEVER}]"

# People leave an @ in a password unescaped, so the last one before the host ends it.
CREDENTIALS = re.compile(
    rf"(?P<before>://{_USER}:){_NO_PORT}(?P<password>{_CHARACTER}{{1,{_MAX_PASSWORD_CHARS}}}?)"
    r"@(?![\w.:!*%$&+=^~-]{0,256}@)"
)
_UNFINISHED = re.compile(
    rf"://{_USER}(?::(?P<password>{_CHARACTER}{{0,{_MAX_PASSWORD_CHARS + 512}}}+))?"
)
# Source code and documentation build URLs from templates, and must come through as they are.
_PLACEHOLDER = re.compile(r"\$?\{.*\}|\$[A-Z_]+|\$\(\w+\)|%(\(\w+\))?s|\*+")


def is_placeholder(password: str) -> bool:
    return _PLACEHOLDER.fullmatch(password) is not None


def unfinished(text: str) -> tuple[int, int]:
    """Where a URL starts that later text could give a password, and where that password starts.

    Either is the length of `text` if there is none.
    """
    end = len(text)
    if text.endswith("\n"):
        return end, end
    start = text.rfind("://", -2 * _MAX_PASSWORD_CHARS)
    if start >= 0 and (url := _UNFINISHED.fullmatch(text, start)):
        return start, end if url["password"] is None else url.start("password")
    return (text.rfind(":") if text.endswith((":", ":/")) else end), end
