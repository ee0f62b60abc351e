"""A client that sends `recoil hook` the events which Claude Code sends."""

import itertools
import json
import os
import subprocess
import sys

from support.client import server_variables

RECOIL = [sys.executable, "-P", "-m", "recoil"]
_numbers = itertools.count()


def run_hook(data, *arguments, cwd="/", env=None):
    """What the hook prints for this input. It must succeed, and leave stderr empty."""
    command, variables = [*RECOIL, "hook", *arguments], server_variables(env)
    done = subprocess.run(command, input=data, capture_output=True, cwd=cwd, env=variables)
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout) if done.stdout else {}


class HookedClient:
    def __init__(self, project, env=None):
        self.project, self.env = project, env
        self.session = f"session-{os.getpid()}-{next(_numbers)}"

    def send(self, name, **fields):
        """Send an event, and return what the model is told."""
        event = {"hook_event_name": name, "session_id": self.session, "cwd": str(self.project)}
        answer = run_hook(json.dumps(event | fields).encode(), env=self.env)
        assert answer.keys() <= {"hookSpecificOutput"}, answer
        return answer.get("hookSpecificOutput", {}).get("additionalContext", "")

    def prompt(self, text):
        self.send("UserPromptSubmit", prompt=text)

    def begin(self, tool, **given):
        call = {"tool_name": tool, "tool_input": given, "tool_use_id": f"call-{next(_numbers)}"}
        assert not self.send("PreToolUse", **call)
        return call

    def end(self, call, **fields):
        return self.send("PostToolUse", **call, **fields)

    def bash(self, command):
        call = self.begin("Bash", command=command)
        subprocess.run(command, shell=True, cwd=self.project, check=True, capture_output=True)
        return self.end(call)

    def write(self, name, text, tool="Write"):
        call = self.begin(tool, file_path=str(path := self.project / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return self.end(call)
