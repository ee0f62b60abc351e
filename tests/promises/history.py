"""Prints, as JSON, an event log and a file history written by the Recoil that it imports.

Paths in it stand for any scratch folder. `unpack` puts the files into one.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import recoil
from recoil.base.paths import project_key

BEFORE = {"notes.txt": "the first draft\n", "data/old.csv": "a,b\n1,2\n"}
CELLS = [
    "import os\nprint('héllo')",
    "open('notes.txt', 'w').write('ruined'); os.remove('data/old.csv'); "
    "open('new.txt', 'w').write('new')",
    "1 / 0",
]


def record(root):
    project = root / "project"
    for name, text in BEFORE.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    with recoil.connect(project, home=root / "recoil", python=sys.executable) as runtime:
        session = runtime.create_session("work")
        for code in CELLS:
            session.run(code)

    def portable(text):
        text = text.replace(sys.executable, "/usr/bin/python3")
        return text.replace(str(root), "{ROOT}").replace(project_key(project), "{KEY}")

    folders = (project, *root.glob("recoil/**/history"), *root.glob("recoil/**/file-history"))
    return {
        portable(str(path.relative_to(root))): {
            "text": portable(path.read_text()),
            "inode": path.stat().st_ino,
            "mtime_ns": path.stat().st_mtime_ns,
        }
        for folder in folders
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def unpack(recorded, root):
    """Write the files under `root`. The history gets the present inodes of the project's files."""
    key, inodes = project_key(root / "project"), {}
    for name, file in sorted(recorded.items()):  # The project's come first.
        text = file["text"].replace("{ROOT}", str(root)).replace("{KEY}", key)
        path = root / name.replace("{KEY}", key)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(re.sub(r"\d+", lambda found: inodes.get(found[0], found[0]), text))
        if name.startswith("project/"):
            os.utime(path, ns=(file["mtime_ns"],) * 2)
            inodes[str(file["inode"])] = str(path.stat().st_ino)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(record(Path(folder).resolve()), indent=1))
