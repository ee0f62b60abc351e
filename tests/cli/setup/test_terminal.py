import json
import os
import re
import signal
import socket
import sys
from contextlib import ExitStack

import pexpect
import pytest

from recoil.cli.setup import writing

CURSOR = ".cursor/mcp.json"


@pytest.fixture
def wizard():
    """Start `recoil setup` on a terminal of its own."""
    with ExitStack() as stack:

        def start(*flags):
            arguments = ["-m", "recoil", "setup", *flags]
            child = pexpect.spawn(sys.executable, arguments, encoding="utf-8", timeout=120)
            child.delaybeforesend = None
            return stack.enter_context(child)

        yield start


def answer(child, *exchanges):
    for question, reply in exchanges:
        child.expect(re.escape(question) + r".*?\]: ")
        child.sendline(reply)


def reach_the_last_question(child):
    questions = ("Clients", "Folder where", "may read", "may read and write", "Network")
    answer(child, *((question, "") for question in questions))
    child.expect_exact("Make these changes? [Y/n]: ")


def ending(child):
    child.expect(pexpect.EOF)
    return child.wait(), child.before


@pytest.mark.slow
def test_a_user_answers_corrects_a_slip_and_sees_a_cell_run(wizard, write, project):
    file = write(CURSOR, "{}")
    child = wizard("--python", sys.executable)
    answer(
        child,
        ("Clients", "cursr"),
        ("Clients", "3"),
        ("Folder where", "."),
        ("may read", ""),
        ("may read and write", ""),
        ("Network", "yes"),
        ("Make these changes", "y"),
    )
    status, shown = ending(child)
    assert status == 0 and "42 from Python" in shown
    arguments = json.loads(file.read_text())["mcpServers"]["recoil"]["args"]
    assert arguments[-4:] == ["--project", str(project), "--network", "on"]


def test_ctrl_c_at_a_question_leaves_nothing_behind(wizard, write, snapshot, setup):
    write(CURSOR, "{}")
    before = snapshot()
    child = wizard()
    reach_the_last_question(child)
    child.sendintr()
    status, shown = ending(child)
    assert status == 130 and "Nothing was changed" in shown and "Traceback" not in shown
    assert snapshot() == before
    assert "Nothing to remove" in setup("--remove")


def test_ctrl_c_between_two_files_waits_for_the_second(setup, write, monkeypatch):
    files = [write(CURSOR, "{}"), write(".gemini/settings.json", "{}")]
    replace = writing._replace

    def replace_then_interrupt(*arguments):
        replace(*arguments)
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(writing, "_replace", replace_then_interrupt)
    assert "are complete" in setup(status=130)
    assert all("recoil" in file.read_text() for file in files)


def test_a_second_wizard_is_told_who_holds_the_lock_until_that_one_dies(wizard, write, setup):
    file = write(CURSOR, "{}")
    first = wizard()
    first.expect("Clients")
    holder = rf"pid {first.pid} on host {re.escape(socket.gethostname())}, since \d{{4}}-\d\d-\d\d "
    assert re.search(holder, setup(status=1))
    assert file.read_text() == "{}"
    first.kill(signal.SIGKILL)
    ending(first)
    setup()
    assert "recoil" in file.read_text()


def test_what_a_client_writes_while_the_question_waits_is_kept(wizard, write):
    file = write(".claude.json", '{"numStartups": 1}')
    child = wizard("--no-check")
    reach_the_last_question(child)
    file.write_text('{"numStartups": 2}')
    child.sendline("")
    answer(child, ("Add hooks", ""))
    assert ending(child)[0] == 0
    content = json.loads(file.read_text())
    assert content["numStartups"] == 2 and "recoil" in content["mcpServers"]


def test_what_a_client_writes_while_the_edit_is_made_is_kept(setup, write, monkeypatch):
    file, back_up = write(".claude.json", '{"numStartups": 1}'), writing._back_up

    def back_up_as_the_client_writes(*arguments):
        file.write_text('{"numStartups": 2}')
        return back_up(*arguments)

    monkeypatch.setattr(writing, "_back_up", back_up_as_the_client_writes)
    assert "edited while setup was running" in setup(status=1)
    assert file.read_text() == '{"numStartups": 2}'
    assert "Nothing to remove" in setup("--remove")
