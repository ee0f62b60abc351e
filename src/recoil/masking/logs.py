"""Masking for the server's own log, which clients save to a file."""

import logging

from recoil.masking.masker import Masker


class MaskingFormatter(logging.Formatter):
    """Masks the whole record, its traceback included."""

    def __init__(self, masker: Masker) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._masker = masker

    def format(self, record: logging.LogRecord) -> str:
        return self._masker.mask(super().format(record))
