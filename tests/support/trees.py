"""Making a tree of files, and reading one back whole."""

import os
import stat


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


async def ok(session, code):
    """The text of a cell that must succeed."""
    result = await session.run(code)
    assert result.status == "ok", result.text
    return result.text
