"""Do real projects' tests give the same results inside the sandbox as outside?

    python -m benchmarks.suites FOLDER [PROJECT...]

Each project is unpacked from its sdist into FOLDER, with an environment of its own, and kept
there. Its tests run in a network namespace that has only loopback: once with plain pytest, and
once through `script` in each mode. This takes several minutes, and prints the table of
docs/security.md.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from uv import find_uv_bin

from benchmarks.harness import BIN, StdioServer, variables

# name: (version, what its tests need)
PROJECTS = {
    "requests": ("2.32.5", ["pytest<9", "pytest-httpbin==2.1.0", "httpbin", "trustme", "PySocks"]),
    "flask": ("3.1.2", ["pytest<9", "asgiref", "python-dotenv", "greenlet"]),
    "aiosmtpd": (
        "1.4.6",
        ["pytest<8.4", "pytest-mock", "pytest-cov", "pytest-asyncio<1", "setuptools<80"],
    ),
}
# column: (--sandbox, the highest Landlock ABI)
MODES = {
    "bwrap": ("bwrap", ""),
    "bwrap, ABI 4": ("bwrap", "4"),
    "landlock": ("landlock", ""),
    "landlock, ABI 4": ("landlock", "4"),
}
PYTEST = ["-q", "--tb=short", "-p", "no:cacheprovider", "--junitxml=results.xml"]
ISOLATED = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
LOOPBACK_THEN = ["sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]


def prepare(folder, name):
    """The project's folder, with its tests and a `.venv`."""
    version, needs = PROJECTS[name]
    project = folder / f"{name}-{version}"
    if not (project / ".venv/bin/pytest").exists():
        download = ["download", "-q", "--no-deps", f"--no-binary={name}", f"{name}=={version}"]
        subprocess.run([sys.executable, "-m", "pip", *download, "-d", folder], check=True)
        with tarfile.open(f"{project}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
        for command in (
            ["venv", "-q", "--clear", "--python", sys.executable],
            ["pip", "install", "-q", "--python", ".venv", "-e", ".", *needs],
        ):
            subprocess.run([find_uv_bin(), *command, "--no-config"], cwd=project, check=True)
    return project


def outcomes(project, mode):
    """Each test's outcome, by name. Without `mode`, outside Recoil."""
    python, results = project / ".venv/bin/python", project / "results.xml"
    results.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if mode is None:
            command = [python, "-m", "pytest", *PYTEST]
            subprocess.run(command, cwd=project, env=variables(scratch), capture_output=True)
        else:
            sandbox, abi = MODES[mode]
            command = [BIN / "recoil", "serve", "--project", project, "--sandbox", sandbox]
            with StdioServer(["env", f"RECOIL_LANDLOCK_ABI={abi}", *command], scratch) as server:
                call = {"module": "pytest", "args": PYTEST, "wait": 600, "timeout": 600}
                server.request("tools/call", name="script", arguments=call)
    kinds = {"failure": "failed", "error": "failed", "skipped": "skipped"}
    return {
        f"{case.get('classname')}::{case.get('name')}": next(
            (kinds[part.tag] for part in case if part.tag in kinds), "passed"
        )
        for case in ElementTree.parse(results).iter("testcase")
    }


def compare(project):
    """Print the project's row, and on stderr each test that differs."""
    outside = outcomes(project, None)
    cells = [", ".join(f"{n} {kind}" for kind, n in Counter(outside.values()).most_common())]
    for mode in MODES:
        inside = outcomes(project, mode)
        differing = [test for test in outside | inside if outside.get(test) != inside.get(test)]
        for test in differing:
            print(json.dumps([mode, test, outside.get(test), inside.get(test)]), file=sys.stderr)
        cells.append(f"{len(differing)} differ" if differing else "the same")
    print(f"| {project.name.replace('-', ' ')} | {' | '.join(cells)} |", flush=True)


def main(folder, *names):
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"| Suite | Outside | {' | '.join(MODES)} |\n{'|---' * (len(MODES) + 2)}|", flush=True)
    as_root = ["--map-root-user"] if os.geteuid() else []
    program = "import sys, benchmarks.suites as s; s.compare(s.Path(sys.argv[1]))"
    for name in names or PROJECTS:
        command = [sys.executable, "-c", program, prepare(folder, name)]
        subprocess.run([*ISOLATED, *as_root, *LOOPBACK_THEN, *command], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
