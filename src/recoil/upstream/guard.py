"""The parent of one upstream process: `python -I -S guard.py LIFELINE COMMAND...`.

When the lifeline closes, however Recoil ended, it ends the command and all that it started.
"""

import os
import select
import signal
import sys
import time

# After its input closes, and again after SIGTERM, a server gets this long to save its state.
GRACE_SECONDS = 0.5
_CANNOT_RUN = 127


def main(lifeline: int, argv: list[str]) -> int:
    from recoil.kernel.supervise import process_tree

    def exit_code(seconds: float | None, *others: int) -> int | None:
        """The command's exit code, or None if time runs out or one of `others` becomes readable."""
        deadline = None if seconds is None else time.monotonic() + seconds
        poll = select.poll()
        for fd in (children.exit_fd, *others):
            poll.register(fd, select.POLLIN)
        while (code := children.reap().get(pid)) is None:
            left = None if deadline is None else max(deadline - time.monotonic(), 0) * 1000
            if children.exit_fd not in dict(poll.poll(left)):
                break
        return code

    os.set_inheritable(lifeline, False)
    children = process_tree.Children()
    try:
        restored = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores them; others do not.
        pid = os.posix_spawnp(argv[0], argv, os.environ, setpgroup=0, setsigdef=restored)
    except OSError as error:
        os.write(2, os.fsencode(f"Cannot run {argv[0]}: {error.strerror}.\n"))
        return _CANNOT_RUN
    os.close(0)
    os.close(1)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    code = exit_code(None, lifeline)
    for number in (signal.SIGTERM, signal.SIGKILL):
        if code is None:
            code = exit_code(GRACE_SECONDS)
        process_tree.send(-pid, number)
    children.end_all()
    code = -signal.SIGKILL if code is None else code
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    os._exit(main(int(sys.argv[1]), sys.argv[2:]))
