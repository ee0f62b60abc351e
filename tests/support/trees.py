"""Making a tree of files, and reading one back whole."""

import os
import stat
import zlib
from typing import NamedTuple


def plant(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def tree(folder):
    """Each path's mode, and its contents or target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in (*folders, *files)):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, folder)] = stat.filemode(mode), content
    return found


class Exact(NamedTuple):
    mode: str
    # A symlink's target, or a file's first bytes and the checksum of all.
    contents: object
    attributes: dict
    # The first of the names that the file has in the tree.
    first_name: str


def exact_tree(folder):
    """As `tree`, and with each path's extended attributes and hard links."""
    found, first_names = {}, {}
    for name, (mode, content) in sorted(tree(folder).items()):
        path, is_link = os.path.join(folder, name), mode[0] == "l"
        attributes = {} if is_link else {key: os.getxattr(path, key) for key in os.listxattr(path)}
        if isinstance(content, bytes):
            content = content[:20], len(content), zlib.crc32(content)
        first_name = first_names.setdefault(os.lstat(path).st_ino, name)
        found[name] = Exact(mode, content, attributes, first_name)
    return found


async def ok(session, code):
    """The text of a cell that must succeed."""
    result = await session.run(code)
    assert result.status == "ok", result.text
    return result.text
