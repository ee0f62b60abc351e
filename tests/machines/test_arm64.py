"""Threads keep the registers that only ARM64 has, or that its ptrace hides."""

import pytest
from support.shared_runtime import text
from support.threads import PRELUDE, check_every_way_back

# Each routine takes the address of two words. It sets the second, and loops until the first is set.
SUM_OF_A_VECTOR = """
    d503237f  pacibsp
    04214029  index z9.b, #1, #1
    2518e3e3  ptrue p3.b
    f9000400  str x0, [x0, #8]
    f9400001  loop: ldr x1, [x0]
    b4ffffe1  cbz x1, loop
    04012d20  uaddv d0, p3, z9.b
    9e660000  fmov x0, d0
    d50323ff  autibsp
    d65f03c0  ret
"""
# dup(-1) fails with -9, and the loop also ends if that result or x7 is ever wrong.
X7_ACROSS_CALLS = """
    aa0003e9  mov x9, x0
    d2806127  mov x7, #777
    f9000529  str x9, [x9, #8]
    d28002e8  loop: mov x8, #23
    92800000  mov x0, #-1
    d4000001  svc #0
    8b070000  add x0, x0, x7
    f9400121  ldr x1, [x9]
    f10c001f  cmp x0, #768
    fa400820  ccmp x1, #0, #0, eq
    54ffff20  b.eq loop
    d65f03c0  ret
"""
# The worker gets a return-address key of its own (PR_PAC_RESET_KEYS), and then runs the routine.
START = """
import mmap
page = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
page.write({code!r}); flags = (ctypes.c_long * 2)()
address = ctypes.addressof(ctypes.c_char.from_buffer(page))
routine = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_void_p)(address)
assert in_worker(lambda: libc.prctl(54, 2, 0, 0, 0)) == 0
jobs.put(lambda: routine(flags)); until(lambda: flags[1])
"""
FINISH = "flags[0] = 1; results.get()"
# The main thread then has to wait for the interpreter lock, so the others stop at system calls.
BUSY_THREAD = "def spin():\n    while True: pass\nstart(spin)"


def start(listing):
    words = (int(line.split()[0], 16) for line in listing.strip().splitlines())
    return START.format(code=b"".join(word.to_bytes(4, "little") for word in words))


async def test_sve_registers_and_pointer_authentication_keys_are_kept(session):
    await check_every_way_back(session, start(SUM_OF_A_VECTOR), FINISH, str(sum(range(33))))


async def test_x7_and_a_call_that_was_about_to_run_are_kept(session):
    await check_every_way_back(session, start(X7_ACROSS_CALLS) + BUSY_THREAD, FINISH, "768")


@pytest.mark.parametrize("wait", ["libc.usleep(4_000_000)", "libc.recv(a.fileno(), None, 1, 0)"])
async def test_a_stop_does_not_fail_a_wait_with_a_timeout(session, wait):
    timeout = "a.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, bytes((ctypes.c_long * 2)(99)))"
    await text(session, f"{PRELUDE}\na, b = socket.socketpair(); {timeout}")
    await text(session, f"jobs.put(lambda: {wait}); time.sleep(0.5)")
    await text(session, "pass")
    assert await text(session, "b.shutdown(socket.SHUT_WR); results.get()") == "0"
