"""`./dev test-machine NAME [ARGS]`: run the self-test and the core tests in an emulated machine.

With ARGS, only pytest runs, with those arguments. `--build` only builds the image, and
`--self-test` runs only the self-tests.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from . import image
from .image import HERE, ROOT, Machine

MACHINES = {
    # With SVE and pointer authentication. The architected cipher is very slow to emulate.
    "arm64": Machine(
        "arm64", "aarch64", "ttyAMA0", ("-M", "virt", "-cpu", "max,sve256=on,pauth-impdef=on")
    ),
    "debian12": Machine(
        "amd64", "x86_64", "ttyS0", ("-M", "q35", "-cpu", "max"), ("nfs-kernel-server",)
    ),
}
SOURCE = ("src", "tests", "pyproject.toml")
STATUS_LINE = "The machine's exit status: "
# For a guest that hangs beyond the reach of pytest's own timeout.
LIMIT_SECONDS = 3600
SELF_TESTS = [
    f"python -m recoil doctor --self-test --project ~/project --python /opt/venv/bin/python"
    f" --sandbox {mode}"
    for mode in ("bwrap", "landlock")
]
# pytest would rewrite the assertions of every package that has a plugin, which takes long here.
PYTEST = (
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -p anyio.pytest_plugin -p pytest_timeout"
    " -p no:cacheprovider --timeout 600 --color no --verbose --durations 10"
)


def core_tests(name):
    """The tests that core_tests.txt lists for this machine."""
    lines = (line.strip() for line in (HERE / "core_tests.txt").read_text().splitlines())
    rows = [line.split(None, 1) for line in lines if line and not line.startswith("#")]
    return [test for machine, test in rows if machine in (name, "all")]


def job(name, arguments):
    """The shell script that the guest's user runs. One failure does not stop the later steps."""
    tests = f"{PYTEST} {shlex.join(arguments or core_tests(name))}"
    steps = {(): [*SELF_TESTS, tests], ("--self-test",): SELF_TESTS}.get(arguments, [tests])
    lines = [f"export TEST_MACHINE={name}", "mkdir ~/project", "status=0"]
    # Through a pipe, programs write no colours for the serial console.
    lines += ["set -o pipefail", *(f"{step} 2>&1 | cat || status=1" for step in steps)]
    return "\n".join([*lines, "exit $status\n"])


def make_source_disk(scratch, script):
    work = scratch / "work"
    work.mkdir()
    image.run("cp", "--archive", *SOURCE, work, cwd=ROOT)
    image.compile_bytecode(work / "src", work / "tests/support")
    (work / "job.sh").write_text(script)
    image.make_disk(work, scratch / "source", "256M")
    return scratch / "source"


def boot(machine, built, source, share):
    """Print the guest's console, and return the job's exit status."""
    command = [
        *(f"qemu-system-{machine.processor}", *machine.qemu_options, "-smp", "2", "-m", "2G"),
        *("-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", built / "kernel", "-initrd", built / "initramfs"),
        *("-append", f"console={machine.console} loglevel=3 panic=-1 mitigations=off"),
        *("-drive", f"file={built / 'disk'},format=raw,if=virtio,snapshot=on"),
        *("-drive", f"file={source},format=raw,if=virtio,cache=unsafe"),
        *("-virtfs", f"local,path={share},mount_tag=share,security_model=mapped-xattr"),
    ]
    status = "The machine stopped before its job had ended."
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as qemu:
        limit = threading.Timer(LIMIT_SECONDS, qemu.kill)
        limit.start()
        try:
            for raw in qemu.stdout:
                print(line := raw.decode(errors="replace").rstrip(), flush=True)
                if line.startswith(STATUS_LINE):
                    status = int(line.removeprefix(STATUS_LINE))
        finally:
            limit.cancel()
            qemu.kill()
    return status


def main(name=None, *arguments):
    if name not in MACHINES:
        return f"Name a machine: ./dev test-machine {' | '.join(MACHINES)} [pytest's arguments]"
    machine = MACHINES[name]
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    programs = ("apt-get", "cpio", "depmod", "mke2fs", f"qemu-system-{machine.processor}")
    if missing := [program for program in programs if not shutil.which(program)]:
        return (
            f"Not found: {', '.join(missing)}. On Debian 12, run:"
            " apt install cpio e2fsprogs kmod qemu-system-arm qemu-system-x86"
        )
    built = image.build(name, machine)
    if arguments == ("--build",):
        return 0
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "share").mkdir()
        source = make_source_disk(scratch, job(name, arguments))
        return boot(machine, built, source, scratch / "share")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
