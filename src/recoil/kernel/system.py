"""Which of the system's means Recoil uses. The server and the kernel both go by this."""

import os
import sys

# Set, it makes Linux do without what only Linux has, so that the path of macOS can be tested there.
PORTABLE_VARIABLE = "RECOIL_PORTABLE"

# Is there a subreaper, /proc, a raw clone and ptrace?
LINUX = sys.platform == "linux" and not os.environ.get(PORTABLE_VARIABLE)
