"""`python waiter.py PID` sends its child's exit code on descriptor 0.

Without a subreaper the keeper is not a woken kernel's parent, and only a parent learns that code.
"""

import os
import sys

if __name__ == "__main__":
    code = os.waitstatus_to_exitcode(os.waitpid(int(sys.argv[1]), 0)[1])
    message = b'{"op":"exit","code":%d}' % code
    os.write(0, len(message).to_bytes(4, "big") + message)
