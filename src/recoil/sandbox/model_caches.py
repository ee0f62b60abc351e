"""The user's caches of downloaded models, which code can use once it may read them."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ModelCache:
    """One library's folder of downloaded models."""

    # The key of its wording in the notice of a blocked download.
    name: str
    folder: Path
    # The library's variable for the folder, and the host that it downloads from.
    variable: str
    host: str
    # A pattern for the models in the folder, and one for an error that a download gives.
    models: str
    error: str

    @property
    def has_models(self) -> bool:
        return any(self.folder.glob(self.models))


def hugging_face_home() -> Path:
    """Hugging Face's own folder, which holds the user's token beside the models."""
    return _folder("HF_HOME", _folder("XDG_CACHE_HOME", "~/.cache") / "huggingface")


def model_caches() -> tuple[ModelCache, ModelCache]:
    hub = _folder("HF_HUB_CACHE", hugging_face_home() / "hub")
    torch = _folder("TORCH_HOME", _folder("XDG_CACHE_HOME", "~/.cache") / "torch")
    return (
        ModelCache("hugging_face", hub, "HF_HUB_CACHE", "huggingface.co", "*--*", "huggingface"),
        ModelCache(
            "torch", torch, "TORCH_HOME", "download.pytorch.org", "hub/*/*", r"torch/hub\.py"
        ),
    )


def _folder(variable: str, default: str | Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(os.environ.get(variable) or default)))
