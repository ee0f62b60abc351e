"""Hiding secrets in text that leaves Recoil."""

from collections.abc import Mapping


class Masker:
    """The secrets of one runtime."""

    def learn(self, variables: Mapping[str, str]) -> None:
        """Remember the secrets among `variables`."""

    def mask(self, text: str) -> str:
        return text

    def stream(self) -> "MaskedStream":
        return MaskedStream()


class MaskedStream:
    """Masks text that arrives in pieces, holding back what may be the start of a secret."""

    def feed(self, text: str) -> str:
        return text

    def finish(self) -> str:
        return ""
