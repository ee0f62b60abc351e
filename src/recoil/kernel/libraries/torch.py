"""PyTorch: its random state, gradients, tensors that share memory, and data loaders' workers."""

from __future__ import annotations

import operator
import pickle
import sys
from typing import Any

from ..transfer.pickling import DeferredCall


def settings() -> dict[str, Any]:
    torch = sys.modules["torch"]
    state = (torch.get_rng_state(), torch.get_default_dtype(), torch.is_grad_enabled())
    return {"torch's random state and defaults": DeferredCall(_set_torch_state, *state)}


def _set_torch_state(random_state: Any, dtype: Any, grad_enabled: bool) -> None:
    torch = __import__("torch")

    torch.set_rng_state(random_state)
    torch.set_default_dtype(dtype)
    torch.set_grad_enabled(grad_enabled)


def _reduce_tensor(pickler: Any, tensor: Any) -> Any:
    if tensor.grad_fn is not None:
        pickler.omitted.add("its autograd graph")
    if not tensor.is_leaf or tensor.grad is None:
        return NotImplemented
    return *tensor.__reduce_ex__(pickle.HIGHEST_PROTOCOL), tensor.grad, None, None, _set_gradient


def _set_gradient(tensor: Any, gradient: Any) -> None:
    tensor.grad = gradient


def _reduce_storage(pickler: Any, storage: Any) -> Any:
    """Each tensor wraps its memory anew. With one wrapper for all, views stay views."""
    first = pickler.cache.setdefault((storage._untyped_storage._cdata, storage.dtype), storage)
    return NotImplemented if first is storage else (operator.getitem, ((first,), 0))


REDUCERS = {"torch.Tensor": _reduce_tensor, "torch.TypedStorage": _reduce_storage}


def _disown_loader(loader: Any) -> None:
    loader._iterator = None  # Persistent workers start again with the next pass.


def _stop_workers(loader: Any) -> None:
    if hasattr(loader._iterator, "_shutdown_workers"):
        loader._iterator._shutdown_workers()
        _disown_loader(loader)


DISOWN = {"torch.utils.data.DataLoader": _disown_loader}
AFTER_RELOAD = {"torch.utils.data.DataLoader": _stop_workers}
