"""The folders on disk that hold the changes of overlays. Reading them needs no mount."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layer:
    """The folder that holds one overlay's changes to the real folder `lower`."""

    lower: Path
    folder: Path

    @property
    def upper(self) -> Path:
        return self.folder / "upper"

    @classmethod
    def create(cls, lower: Path, parent: Path) -> "Layer":
        layer = cls(lower, parent / str(len(os.listdir(parent))))
        for folder in (layer.folder, layer.upper, layer.folder / "work", layer.folder / "view"):
            os.mkdir(folder, 0o700)
        # An overlay's top folder has the attributes of its upper layer.
        status = os.stat(lower)
        os.chmod(layer.upper, stat.S_IMODE(status.st_mode))
        if os.geteuid() == 0:
            os.chown(layer.upper, status.st_uid, status.st_gid)
        os.symlink(lower, layer.folder / "lower")
        return layer


def layers_in(parent: Path) -> list[Layer]:
    """The layers that are stored in `parent`, outermost first."""
    found = []
    for folder in parent.iterdir():
        with suppress(FileNotFoundError):  # A kill came while this one was being made.
            found.append(Layer(Path(os.readlink(folder / "lower")), folder))
    return sorted(found, key=lambda layer: layer.lower)
