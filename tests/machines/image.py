"""Builds the disk, kernel and initramfs of an emulated machine from Debian packages and wheels.

apt gets scratch lists and an empty status file, so the host's own packages are not touched.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CACHE = ROOT / ".tools" / "machines"
UV = Path(sys.executable).with_name("uv")
# Debian 12's version. The host needs it too, to compile the guest's bytecode.
PYTHON = "3.11"

PACKAGES = (
    *("bash", "bubblewrap", "busybox-static", "coreutils", "dash", "findutils", "git", "grep"),
    *("kmod", "libc-bin", "libstdc++6", "mount", f"python{PYTHON}", "sed", "util-linux"),
)
TEST_LIBRARIES = ("hypothesis", "pytest", "pytest-timeout", "polars")
BOOT_MODULES = ("virtio_pci", "virtio_blk", "crc32c_generic", "ext4")
MODULES = ("9p", "9pnet_virtio", "nfsd", "nfsv4", "overlay", "tcp_diag")
FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\ntester:x:1000:1000::/home/tester:/bin/sh\n",
    "etc/group": "root:x:0:\ntester:x:1000:\n",
    "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "opt/venv/pyvenv.cfg": "home = /usr/bin\n",
}


@dataclass(frozen=True)
class Machine:
    """An emulated machine: its processor, under each tool's name for it, and QEMU's options."""

    debian_architecture: str
    processor: str
    console: str
    qemu_options: tuple[str, ...]
    packages: tuple[str, ...] = ()


def run(*command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def compile_bytecode(*folders):
    """Compile on the host, since the guest is some thirty times slower."""
    python = run(UV, "python", "find", "--no-project", PYTHON).strip()
    skipped = r"/site-packages/(jedi|.*/tests)/|/lib2to3/|/samples/"
    # Some packages ship files that are not valid Python, so a failure here means nothing.
    subprocess.run([python, "-m", "compileall", "-qq", "-j0", "-x", skipped, *folders], check=False)


def make_disk(folder, disk, size):
    run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", folder, disk, size)


def build(name, machine):
    """The folder with the machine's `disk`, `kernel` and `initramfs`, built if it is outdated."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *TEST_LIBRARIES]
    files = [Path(__file__), HERE / "boot.sh", ROOT / "constraints.txt"]
    inputs = [machine.debian_architecture, machine.packages, requirements]
    key = json.dumps([*inputs, *(file.read_text() for file in files)])
    image = CACHE / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    if image.exists():
        return image
    print(f"Building the image of {name}.", flush=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        root, built = Path(scratch, "root"), Path(scratch, "image")
        built.mkdir()
        _unpack(_download_packages(machine, Path(scratch, "apt")), root)
        _install_wheels(machine, requirements, root)
        _take_kernel(root, built, Path(scratch, "initramfs"))
        compile_bytecode(root / f"usr/lib/python{PYTHON}", root / "opt/venv/lib")
        make_disk(root, built / "disk", "4G")
        for outdated in CACHE.glob(f"{name}-*"):
            shutil.rmtree(outdated)
        built.rename(image)
    return image


def _download_packages(machine, folder):
    for name in ("lists/partial", "archives/partial"):
        (folder / name).mkdir(parents=True)
    (folder / "status").touch()
    settings = {
        "APT::Architecture": machine.debian_architecture,
        "APT::Architectures": machine.debian_architecture,
        "Dir::State": folder,
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
        "Debug::NoLocking": "true",
    }
    options = [f"-o{key}={value}" for key, value in settings.items()]
    # A source that has nothing for the guest may fail. A missing package fails the next step.
    subprocess.run(["apt-get", *options, "update"], capture_output=True, check=False)
    wanted = (*PACKAGES, *machine.packages)
    run("apt-get", *options, "install", "-y", "--download-only", "--no-install-recommends", *wanted)
    # The kernel alone, without the tools that Debian makes its initramfs with.
    depends = run("apt-cache", *options, "depends", f"linux-image-{machine.debian_architecture}")
    kernel = depends.partition("Depends:")[2].split()[0]
    run("apt-get", *options, "download", kernel, cwd=folder / "archives")
    return sorted(folder.glob("archives/*.deb"))


def _unpack(packages, root):
    """No package script runs, so this makes the links and files that they would."""
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    unwanted = [f"--exclude=./usr/share/{name}" for name in ("doc", "info", "locale", "man")]
    for package in packages:
        with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=-1) as archive:
            run("tar", "-x", "--keep-directory-symlink", *unwanted, cwd=root, stdin=archive.stdout)
    for name in ("dev", "proc", "sys", "run", "tmp", "work", "home/tester", "opt/venv/bin"):
        (root / name).mkdir(parents=True, exist_ok=True)
    for name, text in FILES.items():
        (root / name).write_text(text)
    for name in ("usr/bin/python3", "opt/venv/bin/python"):
        (root / name).unlink(missing_ok=True)
        (root / name).symlink_to(f"/usr/bin/python{PYTHON}")


def _install_wheels(machine, requirements, root):
    packages = root / f"opt/venv/lib/python{PYTHON}/site-packages"
    platform = f"{machine.processor}-manylinux_2_36"
    options = ("--python-platform", platform, "--python-version", PYTHON, "--target", packages)
    pinned = ("--constraint", ROOT / "constraints.txt", "--python", sys.executable)
    run(UV, "pip", "install", *options, *pinned, *requirements)
    for program in (packages / "bin").iterdir():
        program.rename(root / "opt/venv/bin" / program.name)
    # Recoil itself is on the second disk, which is made anew for each run.
    (packages / "recoil.pth").write_text("/work/src\n")
    (packages / "recoil_mcp-0.dist-info").mkdir()
    (packages / "recoil_mcp-0.dist-info/METADATA").write_text("Name: recoil-mcp\nVersion: 0\n")


def _take_kernel(root, built, initramfs):
    """Move the kernel out of `root`, make its initramfs, and drop the unused modules."""
    (kernel,) = root.glob("boot/vmlinuz-*")
    version = kernel.name.removeprefix("vmlinuz-")
    kernel.rename(built / "kernel")
    run("depmod", "--basedir", root, version)

    def files_of(modules):
        options = ("--dirname", root, "--set-version", version, "--config", os.devnull)
        lines = run("modprobe", *options, "--show-depends", "--all", *modules).splitlines()
        return [Path(line.split()[1]) for line in dict.fromkeys(lines) if line.startswith("insmod")]

    initramfs.mkdir()
    for order, module in enumerate(files_of(BOOT_MODULES)):
        shutil.copy(module, initramfs / f"{order:02}-{module.name}")
    shutil.copy(root / "bin/busybox", initramfs)
    shutil.copy(HERE / "boot.sh", initramfs / "init")
    names = "\n".join(path.name for path in initramfs.iterdir())
    run("cpio", "-o", "-H", "newc", "-O", built / "initramfs", cwd=initramfs, input=names)
    for module in set(root.glob("lib/modules/**/*.ko")) - set(files_of(MODULES)):
        module.unlink()
