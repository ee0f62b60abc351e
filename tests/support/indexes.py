"""Tiny packages, and an index on loopback that serves them."""

import base64
import functools
import http.server
import inspect
import io
import re
import tarfile
import threading
from contextlib import contextmanager
from pathlib import Path


def write_wheel(folder, name, version, files, requires=()):
    """Self-contained, since the test build back end runs a copy of it."""
    import os
    import zipfile

    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: more\n"
    files = {
        **files,
        f"{stem}.dist-info/METADATA": metadata + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\n" for path in [*files, record])
    with zipfile.ZipFile(os.path.join(folder, f"{stem}-py3-none-any.whl"), "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return f"{stem}-py3-none-any.whl"


def source_files(name, *, requires=(), build_requires=(), asks_for=(), build_code="", static=True):
    """A project with a build back end of its own, which runs `build_code` when it is imported.

    `asks_for` are build requirements that only the back end knows. Unless `static`, so are the
    name and the dependencies.
    """
    module = name.replace("-", "_")
    backend = f"""{build_code}
import os
{inspect.getsource(write_wheel)}
def get_requires_for_build_wheel(config_settings=None):
    return {list(asks_for)!r}
get_requires_for_build_editable = get_requires_for_build_wheel
def build_wheel(folder, config_settings=None, metadata_directory=None):
    files = {{"{module}.py": open("src/{module}.py").read()}}
    return write_wheel(folder, "{name}", "1.0", files, {list(requires)!r})
def build_editable(folder, config_settings=None, metadata_directory=None):
    files = {{"{module}.pth": os.path.abspath("src")}}
    return write_wheel(folder, "{name}", "1.0", files, {list(requires)!r})
"""
    pyproject = f"""[build-system]
requires = {list(build_requires)!r}
build-backend = "backend"
backend-path = ["."]
"""
    if static:
        pyproject += f'[project]\nname = "{name}"\nversion = "1.0"\n'
        pyproject += f"dependencies = {list(requires)!r}\n"
    return {"pyproject.toml": pyproject, "backend.py": backend, f"src/{module}.py": "VALUE = 1\n"}


def write_files(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(folder)


class Index:
    """`requests` holds the path of each request. While `gate` is clear, answers wait."""

    def __init__(self, folder):
        self.folder = folder
        self.url = ""
        self.password = None
        self.no_store = False
        self.requests = []
        self.asked = threading.Event()
        self.gate = threading.Event()
        self.gate.set()

    def add_wheel(self, name, version="1.0", *, requires=(), files=None):
        files = files or {f"{name.replace('-', '_')}.py": f"VERSION = {version!r}\n"}
        return self._page(name) / write_wheel(self._page(name), name, version, files, requires)

    def add_sdist(self, name, **details):
        stem = f"{name.replace('-', '_')}-1.0"
        with tarfile.open(self._page(name) / f"{stem}.tar.gz", "w:gz") as archive:
            for path, text in source_files(name, **details).items():
                member = tarfile.TarInfo(f"{stem}/{path}")
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))

    def _page(self, name):
        page = self.folder / "simple" / re.sub(r"[-_.]+", "-", name).lower()
        page.mkdir(parents=True, exist_ok=True)
        return page


@contextmanager
def serve_index(folder):
    index = Index(folder)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            index.requests.append(self.path)
            index.asked.set()
            index.gate.wait()
            expected = "Basic " + base64.b64encode(f"me:{index.password}".encode()).decode()
            if index.password and self.headers["Authorization"] != expected:
                return self.send_error(401)
            return super().send_head()

        def send_header(self, name, value):
            # Like many private indexes, it gives a client no way to revalidate its cache.
            if name != "Last-Modified":
                super().send_header(name, value)

        def end_headers(self):
            if index.no_store:
                self.send_header("Cache-Control", "no-store")
            super().end_headers()

        def log_message(self, *arguments):
            pass

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        index.url = f"http://127.0.0.1:{server.server_port}/simple"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield index
        finally:
            index.gate.set()
            server.shutdown()
