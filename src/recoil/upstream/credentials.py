"""Keeping what upstream servers were given out of what they answer."""

from typing import Any

from recoil.masking import Masker
from recoil.upstream.definitions import Definition


class Credentials:
    """A server may repeat its credentials, as in a dump of its variables or its headers.

    Results are data, so nothing else is taken out of them. Output is masked later, like any other.
    """

    def __init__(self, output_masker: Masker) -> None:
        self._output_masker = output_masker
        self._masker = Masker()
        self._has_any = False

    def learn(self, definition: Definition) -> None:
        for name, value in definition.named_values():
            self._output_masker.learn({name: value}, withheld=True)
            self._masker.learn({name: value}, withheld=True)
            self._has_any |= self._masker.mask_known(value) != value

    def remove(self, value: Any) -> Any:
        if not self._has_any:
            return value
        if isinstance(value, str):
            return self._masker.mask_known(value)
        if isinstance(value, list | tuple):
            return [self.remove(item) for item in value]
        if isinstance(value, dict):
            return {self.remove(key): self.remove(item) for key, item in value.items()}
        return value
