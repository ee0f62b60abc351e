"""The program of a kept runtime. A front starts it, with the descriptor of a link as argument."""

import gc
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import recoil
from recoil.base import scratch
from recoil.base.paths import Paths, private_folder
from recoil.cli import options, serve


@contextmanager
def _kernel_copy() -> Iterator[None]:
    """Import `recoil.kernel` from a copy in the cache, which no code can write.

    An upgrade removes the installed files, and a kernel could then no longer save its variables.
    """
    copies = private_folder(Paths.locate().cache / "kernels")
    scratch.remove_abandoned(copies)
    with scratch.temporary_folder(copies) as copy:
        for spec in map(find_spec, ("recoil.kernel", "cloudpickle")):
            assert spec and spec.origin
            package = Path(spec.origin).parent
            shutil.copytree(package, Path(copy, package.name))
        recoil.__path__.insert(0, str(copy))
        sys.path.insert(0, str(copy))
        yield


def _parse(arguments: Sequence[str]) -> dict[str, Any]:
    return options.parse(serve.run if arguments[0] == "run" else serve.command, arguments[1:])


if __name__ == "__main__":
    if os.fork() == 0:  # Some clients kill all of a server's descendants.
        gc.disable()
        import asyncio

        with _kernel_copy():
            from recoil.daemon.persistent import serve_kept

            asyncio.run(serve_kept(int(sys.argv[1]), _parse))
    os._exit(0)
