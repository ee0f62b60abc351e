"""Write the bytecode of each file named on stdin, compiling no source text twice.

The argument is a cache folder, in which code objects are kept under the hash of their source.
Python corrects the file name in a code object when it imports one.
"""

import hashlib
import marshal
import os
import struct
import sys
import warnings
from contextlib import suppress
from importlib.util import MAGIC_NUMBER, cache_from_source


def write_bytecode(path: str, cache: str) -> None:
    with open(path, "rb") as file:
        status, source = os.fstat(file.fileno()), file.read()
    kept = os.path.join(cache, hashlib.sha256(MAGIC_NUMBER + source).hexdigest())
    try:
        with open(kept, "rb") as file:
            code = file.read()
    except FileNotFoundError:
        code = marshal.dumps(compile(source, path, "exec", dont_inherit=True))
        replace(kept, code)
    # The header of PEP 552: no flags, then the time and size that the source must still have.
    header = struct.pack("<III", 0, int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)
    target = cache_from_source(path)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    replace(target, MAGIC_NUMBER + header + code)


def replace(path: str, content: bytes) -> None:
    draft = f"{path}.{os.urandom(4).hex()}"
    with open(draft, "wb") as file:
        file.write(content)
    os.replace(draft, path)


def main() -> None:
    warnings.simplefilter("ignore")
    for path in sys.stdin.buffer.read().split(b"\0"):
        # Packages ship templates and Python 2 files, which nothing imports.
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            write_bytecode(os.fsdecode(path), sys.argv[1])


if __name__ == "__main__":
    main()
