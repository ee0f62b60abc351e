"""Random changes in a tree of forks, against a model that copies the files for each session."""

import os
import random
import shutil

import pytest

from recoil.errors import RecoilError

NAMES = ("a", "b", "c")
SEEDS = range(int(os.environ.get("FORK_SEEDS", 3)))
HELPERS = """
import os, shutil

def listing(top):
    found = {}
    for parent, folders, files in os.walk(top):
        for path in (os.path.join(parent, name) for name in folders + files):
            if os.path.islink(path):
                content = "-> " + os.readlink(path)
            else:
                content = "/" if os.path.isdir(path) else open(path).read()
            found[os.path.relpath(path, top)] = content
    return found

def change(top, kind, path, other, text):
    path, other = os.path.join(top, path), os.path.join(top, other)
    try:
        if kind in ("w", "a"):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if not os.path.islink(path):
                with open(path, kind) as file:
                    file.write(text)
        elif kind == "remove":
            shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)
        elif kind == "rename":
            os.rename(path, other)
        elif kind == "link":
            os.symlink("nowhere-" + text, path)
        else:
            os.makedirs(path)
    except OSError:
        pass
"""
exec(HELPERS, helpers := {})


def random_change(chance, text):
    paths = ("/".join(chance.choices(NAMES, k=chance.randint(1, 3))) for _ in range(2))
    kinds = ("w", "w", "w", "a", "remove", "rename", "rename", "link", "folder")
    return chance.choice(kinds), *paths, text


async def listed_paths(fork):
    lines = (await fork.changes()).output.splitlines()
    return {line.split()[1].rstrip("/") for line in lines}


@pytest.mark.parametrize("seed", SEEDS)
async def test_each_fork_has_what_a_copy_would_have(runtime, project, tmp_path_factory, seed):
    chance, models = random.Random(seed), tmp_path_factory.mktemp("models")
    for number in range(12):
        helpers["change"](project, *random_change(chance, f"first{number}"))
    sessions = {"main": await runtime.create_session("main")}
    await sessions["main"].run(HELPERS)
    shutil.copytree(project, models / "main", symlinks=True)

    starts = {}
    for number in range(30):
        name = chance.choice(list(sessions))
        if len(sessions) < 5 and chance.random() < 0.2:
            fork = sessions[f"fork{number}"] = await sessions[name].fork(
                f"fork{number}", files=True
            )
            shutil.copytree(models / name, models / fork.name, symlinks=True)
            starts[fork.name] = helpers["listing"](models / name)
            continue
        changes = [random_change(chance, f"{name}.{number}") for _ in range(chance.randint(1, 4))]
        await sessions[name].run(f"for each in {changes}: change('.', *each)")
        if chance.random() < 0.15:
            await sessions[name].undo(files=True)
        else:
            for each in changes:
                helpers["change"](models / name, *each)
        for name, session in sessions.items():
            seen = (await session.run("listing('.')")).value
            assert seen == helpers["listing"](models / name), (number, name)
            if name in starts:
                differing = {path for path, _ in seen.items() ^ starts[name].items()}
                assert await listed_paths(session) == differing, (number, name)

    await check_adoptions(sessions, project, models, chance)


async def check_adoptions(sessions, project, models, chance):
    # A fork that starts from the present files, however deep, can always be adopted whole.
    heir = sessions["main"]
    shutil.copytree(models / "main", models / "heir", symlinks=True)
    for depth in range(2):
        heir = await heir.fork(files=True)
        changes = [random_change(chance, f"heir{depth}") for _ in range(10)]
        await heir.run(f"for each in {changes}: change('.', *each)")
        for each in changes:
            helpers["change"](models / "heir", *each)
    await sessions["main"].adopt(heir.name)
    assert helpers["listing"](project) == helpers["listing"](models / "heir")
    await sessions["main"].undo(files=True)
    before = helpers["listing"](project)
    assert before == helpers["listing"](models / "main")

    # Any other is adopted without losing a change of the session's own, or else not at all.
    for name in list(sessions)[1:]:
        assert (await sessions[name].run("listing('.')")).value == helpers["listing"](models / name)
        try:
            await sessions["main"].adopt(name)
        except RecoilError:
            pass
        else:
            await sessions["main"].undo(files=True)
        assert helpers["listing"](project) == before
