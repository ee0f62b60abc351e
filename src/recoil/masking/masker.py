"""Replacing secrets with markers: known values first, then the password of any URL.

A gigabyte of output can pass through here, so text is searched with `in`, and a pattern, which is
much slower, is applied only to a piece that has something to replace.
"""

import re
import sys
import threading
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import unquote

from recoil.masking import recognition, urls

MARKER = re.compile(r"\[masked:[\w.-]+\]")
_UNKNOWN_PASSWORD = "[masked:URL_PASSWORD]"
_LONG_TEXT_CHARS = 4096


class Masker:
    """Masks the secrets of one runtime. It forgets none, since a session may still hold it."""

    def __init__(self) -> None:
        self._known = _KnownSecrets({}, set())
        self._learning = threading.Lock()
        self._password_markers: dict[str, str] = {}
        self._learned: dict[bool, set[tuple[str, str]]] = {False: set(), True: set()}
        # All that was learned, in order, for passing on to the masker of another process.
        self.secret_updates: list[tuple[str, str, bool]] = []

    def learn(self, variables: Mapping[str, str], *, withheld: bool = False) -> None:
        """Remember the secrets among `variables`. `withheld` says that code does not get them."""
        with self._learning:  # Threads learn too.
            markers: dict[str, str] = {}
            for name, value in sorted(variables.items() - self._learned[withheld]):
                self._learned[withheld].add((name, value))
                self.secret_updates.append((name, value, withheld))
                marker = "[masked:" + re.sub(r"[^\w.-]", "_", name)[:100] + "]"
                secrets = [*recognition.secrets_in(name, value), *self._passwords(value, marker)]
                for secret in secrets:
                    for spelling in recognition.spellings(secret):
                        markers.setdefault(spelling, marker)
            if markers:
                # Replaced whole, so that a thread that is masking never sees half a change.
                given = self._known.given.union(() if withheld else markers)
                self._known = _KnownSecrets(markers | self._known.markers, given)

    def mask(self, text: str) -> str:
        if len(text) < self._known.shortest and "@" not in text:
            return text
        return self._mask_passwords(self._known.mask(text))

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The start and end of each secret in `text`, in order and without overlaps."""
        found = self._known.spans(text)
        if "@" in text:
            # A known secret may hold characters that would end a URL, and its marker does not.
            matches = urls.CREDENTIALS.finditer(self._known.star_out(text))
            found += [u.span("password") for u in matches if not urls.is_placeholder(u["password"])]
        merged: list[tuple[int, int]] = []
        for start, end in sorted(found):
            if merged and start < merged[-1][1]:
                start, end = merged[-1][0], max(end, merged.pop()[1])
            merged.append((start, end))
        return merged

    def mask_data(self, value: Any) -> Any:
        """Mask every text in JSON data: before encoding, which changes how a secret is spelled."""
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, Mapping):
            return {self.mask_data(key): self.mask_data(item) for key, item in value.items()}
        return [*map(self.mask_data, value)] if isinstance(value, list | tuple) else value

    def mask_preview(self, text: str) -> str:
        """Mask a preview, in which "..." may have cut a secret short."""
        *cut, last = text.split("...")
        return "...".join([*map(self.mask_start, cut), self.mask(last)])

    def mask_known(self, text: str) -> str:
        """Mask only the learned secrets, and not the passwords of other URLs."""
        return self._known.mask(text)

    def mask_start(self, text: str) -> str:
        """Mask text that was cut short, dropping an end that may be the start of a secret."""
        stream = self.stream()
        return stream.feed(text) + stream.flush()

    def stream(self) -> "MaskedStream":
        return MaskedStream(self)

    def _passwords(self, value: str, marker: str) -> list[str]:
        """Assign `marker` to the URL passwords in `value`.

        Return those long enough to hide anywhere.
        """
        found = [url["password"] for url in urls.CREDENTIALS.finditer(value)]
        found = [password for password in found if not urls.is_placeholder(password)]
        for password in found:
            self._password_markers.setdefault(password, marker)
        return [password for password in found if recognition.is_long(unquote(password))]

    def _mask_passwords(self, text: str) -> str:
        return urls.CREDENTIALS.sub(self._without_password, text) if "@" in text else text

    def _without_password(self, url: re.Match[str]) -> str:
        if urls.is_placeholder(url["password"]):
            return url[0]
        return f"{url['before']}{self._password_markers.get(url['password'], _UNKNOWN_PASSWORD)}@"


class MaskedStream:
    """Masks text that arrives in pieces, holding back what may be the start of a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._held = ""
        # An unfinished URL, and how much of it (all before the password) has gone out already.
        self._url = ""
        self._shown = 0

    def feed(self, text: str) -> str:
        known = self._masker._known
        return self._advance(*known.mask_finished(self._held + text, known.secrets))

    def flush(self) -> str:
        """Release held text that starts a secret which code was not given. Call it before showing.

        Otherwise code could spell that secret out, by printing guesses and seeing which are held.
        """
        known = self._masker._known
        return self._advance(*known.mask_finished(self._held, known.given))

    def finish(self, last: str = "") -> str:
        """Return the held text and `last`, masked. The stream can be fed again afterwards."""
        if not (self._url or self._held):
            return self._masker.mask(last)
        text = self._url + self._masker._known.mask(self._held + last)
        shown, self._held, self._url, self._shown = self._shown, "", "", 0
        return self._masker._mask_passwords(text)[shown:]

    def _advance(self, ready: str, held: str) -> str:
        self._held = held
        text = self._url + ready
        start, password = urls.unfinished(text)
        masked = self._masker._mask_passwords(text[:start]) + text[start:password]
        shown, self._url, self._shown = self._shown, text[start:], password - start
        return masked[shown:]


class _KnownSecrets:
    """An immutable set of secrets and their markers. `given` are those that code has.

    Where two overlap, the one that starts first wins, and then the longer.
    """

    def __init__(self, markers: dict[str, str], given: set[str]) -> None:
        self.markers = markers
        self.given = given
        self.secrets = sorted(markers, key=len, reverse=True)
        self.shortest = min(map(len, markers), default=sys.maxsize)
        self._characters = set("".join(markers))

    def mask(self, text: str) -> str:
        pattern = self._pattern(text)
        return pattern.sub(lambda found: self.markers[found[0]], text) if pattern else text

    def spans(self, text: str) -> list[tuple[int, int]]:
        pattern = self._pattern(text)
        return [found.span() for found in pattern.finditer(text)] if pattern else []

    def star_out(self, text: str) -> str:
        """Replace each character of each secret with an asterisk."""
        pattern = self._pattern(text)
        return pattern.sub(lambda found: "*" * len(found[0]), text) if pattern else text

    def mask_finished(self, text: str, awaited: Collection[str]) -> tuple[str, str]:
        """Mask `text`, but for an end that starts an `awaited` secret, which is returned apart."""
        cut = _unfinished(text, 0, awaited)
        if not (pattern := self._pattern(text)):
            return text[:cut], text[cut:]
        pieces, done = [], 0
        for found in pattern.finditer(text):
            if found.start() >= cut:
                break
            pieces += [text[done : found.start()], self.markers[found[0]]]
            done = found.end()
            if done > cut:
                cut = _unfinished(text, done, awaited)
        return "".join([*pieces, text[done:cut]]), text[cut:]

    def _pattern(self, text: str) -> re.Pattern[str] | None:
        possible = self.secrets
        if len(text) > _LONG_TEXT_CHARS:
            # One character is found many times faster than a string, and floods use few of them.
            absent = {character for character in self._characters if character not in text}
            possible = [secret for secret in possible if absent.isdisjoint(secret)]
        present = [secret for secret in possible if secret in text]
        return re.compile("|".join(map(re.escape, present))) if present else None


def _unfinished(text: str, start: int, secrets: Collection[str]) -> int:
    """The first place from `start` on where the rest of `text` is only part of a secret."""
    cut = end = len(text)
    last = text[-1:]
    for secret in secrets:
        if last in secret:
            place = text.find(secret[0], max(start, end - len(secret) + 1), cut)
            while place >= 0 and not secret.startswith(text[place:]):
                place = text.find(secret[0], place + 1, cut)
            if place >= 0:
                cut = place
    return cut
