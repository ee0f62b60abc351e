"""Decides which variables hold secrets.

Masking an ordinary word spoils output, so both the name and the value must look like a secret's.
"""

import json
import os
import re
from urllib.parse import quote, unquote

# Bounds the text that a stream holds back. A longer value is data, not a credential.
MAX_SECRET_CHARS = 32_768
_MIN_SECRET_CHARS = 8
# Letters alone or digits alone: `postgres` and `password` are common passwords and common words.
_MIN_PLAIN_CHARS = 10
_MAX_PATH_CHARS = 1024

_WORD_BREAK = re.compile(r"[^A-Za-z]+|(?<=[a-z])(?=[A-Z])")
_SECRET_WORD = re.compile(
    r"\w*(SECRETS?|TOKEN|PASSWORDS?|PASSWD|PASSPHRASE|KEYS?)"
    r"|(DB)?PASS|PWD?|PAT|CREDS|CREDENTIALS?|AUTH|AUTHORIZATION|BEARER|JWT|COOKIE|SALT|WEBHOOK"
)
# A last word that says the variable is about a secret, as in TOKEN_FILE.
_ABOUT_A_SECRET = re.compile(
    r"FILE|PATH|DIR|SOCK|SOCKET|NAME|USER|USERNAME|HOST|DOMAIN|ENDPOINT|TYPE|METHOD|MODE|BACKEND"
    r"|PROVIDER|ALGORITHM|HEADER|PREFIX|MODEL|ENABLED|EXPIRY|SCOPES?"
)
_NOT_SECRET = re.compile(r"PWD|GIT_CONFIG_KEY|.*(PUBLIC|PRIMARY|FOREIGN|SORT|PARTITION|CACHE)_KEY")
_SCHEME_AND_CREDENTIAL = re.compile(r"(?:bearer|basic|token) +(\S+)", re.IGNORECASE)
# The password in a connection string that is not a URL: libpq, ODBC, JDBC, Azure.
_KEYWORD_PASSWORD = re.compile(r"\b(?:password|pwd|accountkey)=([^\s;&]+)", re.IGNORECASE)
# Names under which people also keep the path of a file, or the key of an object in a bucket.
_MAY_NAME_A_FILE = re.compile(r"(?!.*(PASS|PWD)).*(KEY|CRED|AUTH|TOKEN|SECRET|COOKIE).*", re.I)
_FILE_NAME = re.compile(
    r"(\w+://)?[\w./=@ ~-]+\.(csv|tsv|jsonl?|parquet|avro|orc|txt|log|xml|ya?ml|toml|ini|xlsx?|pdf"
    r"|html|png|jpe?g|zip|gz|tar|db|sqlite3?|pkl|pt|bin|pem|key|crt|p8|p12|pfx)",
    re.I,
)
_OBJECT_NAME = re.compile(r"(.*_)?(S3|GCS|BLOB|OBJECT|FILE|INPUT|OUTPUT)_KEY", re.I)
# Short lower-case words between separators, as a random key in hex or base64 never is.
_OBJECT_PATH = re.compile(r"(?=.*/)(?!.*[a-z\d]{21})[a-z\d/_.:=-]+")


def secrets_in(name: str, value: str) -> list[str]:
    """The parts of a variable's value to hide wherever they appear."""
    value = value.strip()
    found = _KEYWORD_PASSWORD.findall(value)
    if _is_secret_name(name) and not _names_a_file(name, value):
        found.append(value)
        if header := _SCHEME_AND_CREDENTIAL.fullmatch(value):
            found.append(header[1])
    return [secret for secret in found if is_long(secret) and not _is_path(secret)]


def is_long(value: str) -> bool:
    shortest = _MIN_PLAIN_CHARS if value.isalpha() or value.isdigit() else _MIN_SECRET_CHARS
    return shortest <= len(value) <= MAX_SECRET_CHARS


def spellings(secret: str) -> set[str]:
    """`secret` as programs commonly show it: plain, by `repr`, in JSON and in a URL."""
    encoded = quote(secret, safe="", errors="backslashreplace")
    forms = {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], encoded, unquote(secret)}
    return {form for form in forms if len(form) >= _MIN_SECRET_CHARS}


def _is_secret_name(name: str) -> bool:
    words = [word.upper() for word in _WORD_BREAK.split(name) if word]
    if not any(_SECRET_WORD.fullmatch(word) for word in words):
        return False
    if words[-1] in ("URL", "URI"):
        # A webhook's address is its credential, but TOKEN_URL is only where to get one.
        return "WEBHOOK" in words or "SECRET" in words
    return not (_ABOUT_A_SECRET.fullmatch(words[-1]) or _NOT_SECRET.fullmatch("_".join(words)))


def _names_a_file(name: str, value: str) -> bool:
    """Whether the value is a relative path or an object's key, such as `exports/orders.csv`."""
    if len(value) > _MAX_PATH_CHARS:
        return False
    if _OBJECT_NAME.fullmatch(name) and _OBJECT_PATH.fullmatch(value):
        return True
    return bool(_MAY_NAME_A_FILE.fullmatch(name) and _FILE_NAME.fullmatch(value))


def _is_path(value: str) -> bool:
    # Base64 can start with a slash too, so the folder has to be a real one.
    folder = os.path.dirname(os.path.expanduser(value))
    is_rooted = os.path.isabs(folder) and os.path.dirname(folder) != folder
    return value.startswith(("./", "../")) or (is_rooted and os.path.isdir(folder))
