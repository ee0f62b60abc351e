"""The thread that connects to Ray, gives things back, and disconnects, in that order.

On the main thread Ray would take over SIGTERM; and a local Ray's processes end with the thread that
started them, so that thread has to last.
"""

from concurrent.futures import ThreadPoolExecutor

RAY_THREAD = ThreadPoolExecutor(1, "recoil-ray")
