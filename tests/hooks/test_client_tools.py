"""A client's own tools, recorded through the real `recoil hook`."""

import json
import os
import random
import re
import shlex
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from support.hooks import RECOIL, HookedClient, run_hook
from support.trees import exact_tree, plant, tree

GIT = "git -c user.name=a -c user.email=a@b -c gc.auto=0 -c maintenance.auto=false"
FILES = {
    "main.py": "print(1)\n",
    ".gitignore": "data/\n",
    "data/app.db": "rows",
    "notes é.txt": "mine",
}


def commit(project):
    plant(project, FILES)
    script = f"git init -q && git add main.py .gitignore && {GIT} commit -qm first"
    subprocess.run(script, shell=True, cwd=project, check=True)


def test_the_model_is_told_of_what_git_cannot_bring_back_and_the_command_works(agent, project):
    commit(project)
    before = tree(project)
    assert agent.bash("git status; cat main.py") == ""
    told = agent.bash("echo x > main.py; git clean -fdx data; echo y > 'notes é.txt'; touch new")
    assert told.startswith("[recoil] Deleted data/; overwrote notes é.txt. Git has no copy.")
    assert "\n" not in told
    subprocess.run(shlex.split(told.partition("or run: ")[2]), check=True)
    assert {**tree(project), ".git/index": 0} == {**before, ".git/index": 0}


def test_what_git_has_and_what_the_model_wrote_itself_need_no_line(agent, project):
    commit(project)
    assert agent.write("main.py", "2", "Edit") == agent.write("main.py", "3", "Edit") == ""
    assert "Overwrote main.py" in agent.bash("git checkout main.py")
    assert agent.bash("mv data moved; echo more >> notes*; git rm -q main.py") == ""
    assert "Deleted .git/" in agent.bash("rm -rf .git")


def test_steps_are_grouped_by_prompt_and_the_users_edits_are_not_theirs(agent, project, command):
    plant(project, {"a": "1", "b": "1", ".env": "API_KEY=hunter2hunter2"})
    agent.prompt("First task")
    agent.write("new/deep/file", "text")
    plant(project, {"a": "the user's", "own": "the user's"})
    at_second = tree(project)
    agent.prompt("Use\nhunter2hunter2")
    agent.bash("rm a")
    call = agent.begin("Edit", file_path=str(project / "b"))
    plant(project, {"b": "2", "own": "during an edit"})
    agent.end(call)
    listed = re.sub(r"\w+  \S+ \S+  ", "", text := command("changes", "--all")).splitlines()
    assert listed[0].startswith('prompt 2, "Use ') and "hunter2" not in text
    assert listed[1:] == [
        "  claude-code, Edit b: b",
        "  claude-code, rm a: a",
        'prompt 1, "First task"',
        "  claude-code, Write new/deep/file: new/",
    ]
    command("revert", "--since", text.split()[0], "--yes")
    assert tree(project) == {**at_second, "own": ("-rw-r--r--", b"during an edit")}


async def test_the_session_tool_lists_and_reverts_them(agent, project, serve):
    plant(project, {"a": "1", "b": "1", "c": "1"})
    before = tree(project)
    async with serve() as client:
        await client.ok("x = 1")
        agent.prompt("one")
        agent.bash("rm a")
        agent.prompt("two")
        step = re.search(r'session="(\w+)"', agent.bash("rm b"))[1]
        agent.bash("rm c")
        assert "deleted c" in await client.do("changes")
        since = await client.do("changes", session="claude-code", since=2)
        assert "deleted b\ndeleted c" in since and "deleted a" not in since
        assert "Restored b." in await client.do("revert", session=step)
        await client.do("revert", session="claude-code", since=0)
    assert tree(project) == before


async def test_what_recoil_records_itself_is_not_recorded_twice(agent, project, session, command):
    plant(project, {"a": "1", "b": "1"})
    call = agent.begin("mcp__recoil__python", code="...")
    await session.run("import os; os.remove('a')")
    assert agent.end(call) == ""
    call = agent.begin("Bash", command="sleep 1")
    await session.run("os.remove('b'); open('c', 'w').close()")
    assert agent.end(call) == ""
    assert agent.bash(shlex.join([*RECOIL, "revert", "--yes"])) == ""
    assert "claude-code" not in command("changes", "--all")


def test_parallel_calls_of_two_clients_lose_nothing(project, command):
    plant(project, {f"{folder}/{n}": f"{folder}{n}" for folder in "ab" for n in range(4)})
    before, agents = tree(project), {folder: HookedClient(project) for folder in "ab"}

    def work(name):
        return agents[name[0]].bash(f"echo x > {name}; mv {name} {name}-; echo new > {name}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, [name for name in before if "/" in name]))
    command("revert", "--since", "1h", "--yes")
    assert tree(project) == before


def test_a_call_that_reports_no_end_keeps_its_deletions(agent, project, command):
    plant(project, {"raw/1": "data", "a": "1"})
    agent.begin("Bash", command="./cleanup.sh")
    subprocess.run(["rm", "-r", project / "raw"], check=True)
    plant(project, {"a": "the user's", "own": "the user's"})
    agent.prompt("Stop!")
    assert "Left alone: a " in command("revert", "--yes", status=1)
    assert {name: content for name, (_, content) in tree(project).items() if content} == {
        "raw/1": b"data",
        "a": b"the user's",
        "own": b"the user's",
    }


def test_the_project_stays_when_the_shell_changes_folder_or_the_service_is_killed(
    agent, project, home, command
):
    plant(project, {"a": "1", "sub/b": "2"})
    before = tree(project)
    call = agent.begin("Bash", command="rm a; cd sub")
    for each in psutil.process_iter(["cwd", "cmdline"]):
        if each.info["cwd"] == str(home / "recoil/data/hooks"):
            assert "recoil.hooks.service" in each.info["cmdline"]
            each.kill()
    (project / "a").unlink()
    assert "Deleted a." in agent.end(call, cwd=str(project / "sub"))
    agent.project = project / "sub"
    assert "Deleted sub/b." in agent.bash("rm b")
    command("revert", "--since", "1h", "--yes")
    assert tree(project) == before


def test_a_database_that_another_program_has_open_is_left_and_named(agent, project, command):
    with closing(sqlite3.connect(project / "app.db", isolation_level=None)) as database:
        database.execute("create table t(a)")
        call = agent.begin("Bash", command="sleep 1")
        database.execute("insert into t values (1)")
        agent.end(call)
        assert "someone else may have written it" in command("revert", "--yes", status=1)


def test_a_project_that_is_too_large_says_so_once_and_a_deletion_still_comes_back(project, command):
    plant(project, {"small": "1", "big": os.urandom(3 << 20), "huge": os.urandom(5 << 20)})
    before, agent = tree(project), HookedClient(project, {"RECOIL_FILE_HISTORY_MB": "4"})
    assert agent.bash("true").endswith("may not come back: big, huge.")
    assert agent.bash("true") == ""
    assert "so not kept: huge." in agent.bash("rm small big huge")
    command("revert", "--yes", status=1)
    assert tree(project) == {name: before[name] for name in ("small", "big")}


def test_nothing_is_recorded_in_a_home_folder_or_above_it(home):
    histories = set((home / "recoil/data/file-history").glob("*"))
    for folder in (home, home.parent):
        plant(home, {"file": "1"})
        assert HookedClient(folder).bash(f"rm '{home}/file'") == ""
    assert set((home / "recoil/data/file-history").glob("*")) == histories


def test_no_input_and_no_broken_setting_fails_a_hook(project, tmp_path):
    event = {"hook_event_name": "PreToolUse", "cwd": str(project), "tool_name": "Write"}
    odd = [{"tool_input": 3}, {"cwd": "/no/such"}, {"tool_input": {"file_path": "a\0\ud800"}}]
    for data in (
        b"",
        b"[]",
        b"\xff{",
        b"[" * 100_000,
        *(json.dumps(event | o).encode() for o in odd),
    ):
        assert run_hook(data) == {}
    assert run_hook(json.dumps(event).encode(), "--client", "unknown", "--what") == {}
    (tmp_path / "file").touch()
    assert run_hook(json.dumps(event).encode(), env={"RECOIL_HOME": f"{tmp_path}/file"}) == {}


def test_an_event_may_have_a_byte_order_mark_and_windows_line_ends(agent, project):
    plant(project, {"a": "1"})
    call = agent.begin("Bash", command="rm a")
    (project / "a").unlink()
    event = {"hook_event_name": "PostToolUseFailure", "session_id": agent.session, **call}
    text = json.dumps(event | {"cwd": str(project)}, indent=1, ensure_ascii=False)
    answer = run_hook(text.replace("\n", "\r\n").encode("utf-8-sig"))["hookSpecificOutput"]
    assert (
        answer["hookEventName"] == "PostToolUseFailure"
        and "Deleted a." in answer["additionalContext"]
    )


COMMANDS = [
    *["mv -T {a} {b}"] * 4,
    "mv -T {a} x; mv -T {b} {a}; mv -T x {b}",
    "mv -T {a} {b}; mkdir {a}",
    "rm -rf {a}",
    "mkdir -p {a}",
    "cp -aT {a} {b}",
    "echo {n} > {a}",
    "echo {n} >> {a}",
    "yes {n} | head -c 1100000 > {a}",
    "chmod 750 {a}",
    "ln -sT {n} {a}",
]
NAMES = ["a", "b", "d", "e", "f", "d/a", "d/e", "d/e/a", "f/a", "f/d", "e/d"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROUNDS", 2))))
def test_random_commands_go_back_exactly(agent, project, command, seed):
    chance = random.Random(seed)
    plant(project, {name: name * 400_000 for name in ("a", "b", "d/a", "d/e/a", "f/a", "f/d/a")})
    before = exact_tree(project)
    for _ in range(4):
        lines = [
            each.format(a=chance.choice(NAMES), b=chance.choice(NAMES), n=f"n{chance.random()}")
            for each in chance.choices(COMMANDS, k=8)
        ]
        print(lines)
        assert "not kept" not in agent.bash("; ".join([*lines, "true"]))
    command("revert", "--since", "1h", "--yes")
    assert exact_tree(project) == before
