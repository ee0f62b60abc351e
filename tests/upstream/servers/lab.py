"""An MCP server that misbehaves on request: `lab.py FOLDER [MODE]`, on stdio.

It notes each start, call and cancellation in FOLDER/events, and also lists the tools that
FOLDER/tools.json holds, which answer with their arguments.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

FOLDER = Path(sys.argv[1])
MODE = sys.argv[2] if len(sys.argv) > 2 else ""
PAGE = 7
writing = threading.Lock()


def note(event):
    with open(FOLDER / "events", "a") as file:
        file.write(event + "\n")


def write(line):
    with writing:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def echo(**arguments):
    """Answer with the arguments."""
    return text(arguments)


def answer(result):
    """Answer with exactly the result that this JSON spells."""
    return json.loads(result)


def meet(count, barriers={}):  # noqa: B006
    """Answer once this many calls are waiting."""
    barriers.setdefault(count, threading.Barrier(count)).wait()
    return text(count)


def hold():
    """Answer once the file `release` exists."""
    while not (FOLDER / "release").exists():
        time.sleep(0.01)
    return text("released")


def crash():
    """Exit without an answer."""
    os.write(2, b"fatal: out of cheese\n")
    os._exit(3)


def variable(name):
    """One of this process's variables, and its length."""
    return text([os.environ.get(name), len(os.environ.get(name, ""))])


def announce():
    """Say that the list of tools has changed."""
    send(method="notifications/tools/list_changed")
    return text("announced")


def babble():
    """From now on, fill stdout and stderr with noise."""
    log = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "x"}}
    noise = b'hello\n\xff\xfe\n{"id": 0}\n{"method": 7, "id": []}\n{{{\n' + json.dumps(log).encode()

    def forever():
        while True:
            write((noise + b"\n") * 20)
            os.write(2, b"noise\n" * 1000)

    threading.Thread(target=forever, daemon=True).start()
    return text("babbling")


def endless():
    """Write one line that never ends."""
    while True:
        write(b"x" * (1 << 20))


def dig_in():
    """Ignore requests to end, start a daemon, and return both process ids."""
    waiting = [sys.executable, "-c", "import time; time.sleep(600)"]
    daemon = subprocess.Popen(waiting, start_new_session=True)
    threading.Thread(target=time.sleep, args=[600], daemon=False).start()
    return text([os.getpid(), daemon.pid])


BUILT_IN = (echo, answer, meet, hold, crash, variable, announce, babble, endless, dig_in)
TOOLS = {tool.__name__: tool for tool in BUILT_IN}


def list_tools(start):
    tools = [{"name": name, "description": tool.__doc__} for name, tool in TOOLS.items()]
    if (FOLDER / "tools.json").exists():
        tools += json.loads((FOLDER / "tools.json").read_text())
    page = [{"inputSchema": {"type": "object"}, **tool} for tool in tools[start : start + PAGE]]
    more = {"nextCursor": str(start + PAGE)} if start + PAGE < len(tools) else {}
    return {"tools": page, **more}


def call(number, name, arguments):
    try:
        send(id=number, result=TOOLS.get(name, echo)(**arguments))
    except TypeError as error:
        send(id=number, error={"code": -32602, "message": str(error)})


def serve():
    for line in sys.stdin:
        message = json.loads(line)
        number, params = message.get("id"), message.get("params", {})
        match message.get("method"):
            case "initialize":
                about = {"serverInfo": {"name": "lab", "version": "1"}, "capabilities": {}}
                send(id=number, result={"protocolVersion": "2025-11-25", **about})
            case "tools/list":
                send(id=number, result=list_tools(int(params.get("cursor", 0))))
            case "tools/call":
                note(f"call {params['name']}")
                arguments = (number, params["name"], params["arguments"])
                threading.Thread(target=call, args=arguments, daemon=True).start()
            case "notifications/cancelled":
                note("cancelled")


note("start")
signal.signal(signal.SIGTERM, signal.SIG_IGN)
note(f"in {os.getcwd()}")
if MODE == "dead":
    sys.exit("no licence for " + os.environ.get("API_KEY", "you"))
if MODE == "mute":
    sys.stdin.read()
serve()
