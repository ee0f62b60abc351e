"""The one thread that connects to Ray, releases reservations and disconnects, in that order."""

from concurrent.futures import ThreadPoolExecutor

# On the main thread Ray would take over SIGTERM. A local Ray's processes end with the thread that
# started them, so this one must last.
RAY_THREAD = ThreadPoolExecutor(1, "recoil-ray")
