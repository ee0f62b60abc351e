"""Real Ray nodes on this machine, only ever inside a network namespace that has just loopback.

Ray binds every interface and looks for cloud metadata. The PID namespace ends whatever it leaves.
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

ADDRESS = "127.0.0.1:6379"
VARIABLES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0"}
_OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]
# The shell stays as process 1, to reap orphans.
_LOOPBACK_THEN = ["sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]
_HIDE_THEN = ["sh", "-c", 'mount -t tmpfs none "$1" && shift && exec "$@"', "sh"]


def is_isolated():
    names = [name for _, name in socket.if_nameindex()]
    return names == ["lo"] and os.environ.get("TESTS_ARE_ISOLATED") == "1"


def isolated(*command):
    """`command`, as it runs in new namespaces."""
    as_root = ["--map-root-user"] if os.geteuid() else []
    variables = {**VARIABLES, "RAY_AUTH_TOKEN": secrets.token_hex(), "TESTS_ARE_ISOLATED": 1}
    marks = [f"{name}={value}" for name, value in variables.items()]
    namespaces = ["unshare", *as_root, "--net", *_OWN_PROCESSES]
    return [*namespaces, *_LOOPBACK_THEN, "env", *marks, *map(str, command)]


def obstacle():
    """Why Ray cannot be run here, if it cannot."""
    if find_spec("ray") is None:
        return "Ray is not installed"
    if missing := [program for program in ("unshare", "ip") if not shutil.which(program)]:
        return f"{missing[0]} is not installed"
    trial = subprocess.run(isolated("true"), capture_output=True, text=True)
    return f"no network namespace: {trial.stderr.strip()}" if trial.returncode else None


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self._nodes = {}

    def start(self, name, *flags, cpus=1, hiding=None):
        """The first is the head. On this node, the folder `hiding` is an empty one of its own."""
        head = ["--head", "--include-dashboard=false", "--disable-usage-stats"]
        role = [f"--address={ADDRESS}"] if self._nodes else [*head, f"--temp-dir={self.folder}"]
        ports = ("min-worker", "max-worker", "dashboard-agent-listen")
        command = [
            *(["unshare", *_OWN_PROCESSES] if self._nodes else []),
            *([*_HIDE_THEN, hiding] if hiding else []),
            *(Path(sys.executable).with_name("ray"), "start", "--block", *role, *flags),
            *(f"--node-name={name}", f"--num-cpus={cpus}", f"--object-store-memory={80 << 20}"),
            *(f"--{kind}-port=0" for kind in ports),
        ]
        log = self.folder / f"{name}.log"
        with log.open("w") as file:
            unbuffered = {**os.environ, "PYTHONUNBUFFERED": "1"}
            node = subprocess.Popen(command, stdout=file, stderr=file, env=unbuffered)
        self._nodes[name] = node
        while "Ray runtime started" not in log.read_text():
            assert node.poll() is None, log.read_text()
            time.sleep(0.05)

    def kill(self, name):
        """All of a joined node's processes end at once, with no farewell."""
        node = self._nodes.pop(name)
        node.kill()
        node.wait()

    def close(self):
        for name in reversed(list(self._nodes)):
            self.kill(name)


@contextmanager
def open_cluster():
    if not is_isolated():
        raise RuntimeError("Ray may only be started inside `isolated(...)`.")
    # Ray's socket paths must be short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(Path(folder))
        try:
            yield cluster
        finally:
            cluster.close()


def free(resource):
    import ray

    return round(ray.available_resources().get(resource, 0), 3)


def live_actors():
    import ray

    # The public listing needs the dashboard.
    return [each for each in ray._private.state.actors().values() if each["State"] != "DEAD"]
