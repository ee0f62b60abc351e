"""What the rest of the server relies on inside the sandbox: stopped calls, and tracing."""

import os
import threading

from recoil.sandbox.watcher import Trap


class Opens:
    traps = (Trap("openat", (257, 56), (2, os.O_WRONLY | os.O_RDWR)),)

    def __init__(self):
        self.names, self.reasons = [], []
        self.second = threading.Event()

    def before(self, call):
        self.names.append(name := call.read_name(call.arguments[1]))
        assert call.is_waiting()
        if name == b"faulty":
            raise KeyError(name)
        if name == b"second":
            self.second.set()
        return (lambda: self.second.wait(30)) if name == b"slow" else None

    def unwatched(self, reason):
        self.reasons.append(reason)


async def watch(sandbox, place, code):
    access = place.access()
    watcher = access.watcher = Opens()
    code = f"import sys; sys.dont_write_bytecode = True{code}"
    return watcher, await place.run(sandbox, code, access)


async def test_a_watcher_hears_of_its_calls_and_never_stops_them(sandbox, place):
    code = """
import os, threading
slow = threading.Thread(target=lambda: open("slow", "w").close())
slow.start()
open("faulty", "w").close(), open("faulty").close(), open("second", "w").close()
slow.join()
print(*sorted(os.listdir()))
"""
    watcher, output = await watch(sandbox, place, code)
    assert output == "faulty second slow"
    assert (sorted(watcher.names), watcher.reasons) == ([b"faulty", b"second", b"slow"], [])


async def test_with_the_listener_taken_code_runs_and_the_watcher_is_told(sandbox_for, place):
    await sandbox_for("landlock")
    code = """
import asyncio
from pathlib import Path
from recoil.sandbox.detect import choose_sandbox, run_trial
from recoil.sandbox.policy import CommandLine, Policy
from recoil.sandbox.watcher import Trap

class Watcher:
    traps = [Trap("write", (1, 64))]
    unwatched = staticmethod(print)

async def main():
    command = CommandLine(("/bin/echo", "ran"), {}, Path("/"))
    print(await run_trial(await choose_sandbox("landlock"), command, Policy(watcher=Watcher())))

asyncio.run(main())
"""
    _, output = await watch(await sandbox_for("bwrap"), place, code)
    assert output.endswith("seccomp listener\n(0, 'ran\\n')")


async def test_a_process_can_trace_its_own_child(sandbox, place):
    code = """
import ctypes, os, subprocess
with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
    seize, interrupt, detach = 0x4206, 0x4207, 17
    trace = lambda request: ctypes.CDLL(None).ptrace(request, child.pid, None, None)
    print(trace(seize), trace(interrupt), os.WIFSTOPPED(os.waitpid(child.pid, 0)[1]))
    print("0" in os.listdir(f"/proc/{child.pid}/fdinfo"), trace(detach))
"""
    assert (await place.run(sandbox, code)).split() == ["0", "0", "True", "True", "0"]
