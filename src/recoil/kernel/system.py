"""Whether to use the features that only Linux has. The server and the kernel both ask here."""

import os
import sys

# Set, it makes Linux do without what only Linux has, so that the path of macOS can be tested there.
PORTABLE_VARIABLE = "RECOIL_PORTABLE"

# Is there a subreaper, /proc, a raw clone and ptrace?
LINUX = sys.platform == "linux" and not os.environ.get(PORTABLE_VARIABLE)
