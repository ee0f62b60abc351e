"""`python waiter.py PID` reports on descriptor 0 how its child ends: only a parent can know."""

import os
import sys

if __name__ == "__main__":
    code = os.waitstatus_to_exitcode(os.waitpid(int(sys.argv[1]), 0)[1])
    message = b'{"op":"exit","code":%d}' % code
    os.write(0, len(message).to_bytes(4, "big") + message)
