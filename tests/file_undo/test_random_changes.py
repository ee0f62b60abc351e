"""Random changes by cells, children and outsiders, compared with real copies of the tree."""

import os
import random
import sys

import pytest
from support.trees import ok, plant, tree

import recoil

NAMES = ["a", "b", "é c", "d", "d/a", "d/b", "d/e", "d/e/a", "f", "f/a"]
# On each side of the sizes from which a file gets a copy of its own, and is not hashed.
SIZES = [0, 5, 5, 300, 70_000, 1_100_000]
PYTHON = [
    "open({a}, 'wb').write({data})",
    "open({a}, 'ab').write({data})",
    "open({a}, 'r+b').write({data})",
    "os.truncate({a}, 3)",
    "f = open({a}, 'ab'); f.truncate(1); f.close()",
    "open('draft', 'wb').write({data}); os.replace('draft', {a})",
    "os.remove({a})",
    "os.rename({a}, {b})",
    "os.rename({a}, {b})",
    "os.rename({a}, 'swap'); os.rename({b}, {a}); os.rename('swap', {b})",
    "os.rename({a}, {b}); open({b}, 'ab').write({data})",
    "os.rename({a}, {b}); open({a}, 'ab').write({data})",
    "os.makedirs({a})",
    "shutil.rmtree({a})",
    "shutil.copy2({a}, {b})",
    "os.symlink({b}, {a})",
    "os.chmod({a}, {mode})",
]
SHELL = ["mv -T $1 $2", "rm -rf $1", "cp -aT $1 $2", "sed -i s/a/bb/ $1", "echo x >> $1"]
PRELUDE = """
import os, random, shutil, subprocess
def attempt(code):
    try: exec(code)
    except OSError: pass
"""


def random_cell(chance):
    lines = []
    for _ in range(chance.randint(1, 8)):
        a, b = chance.choices(NAMES, k=2)
        if chance.random() < 0.15:
            argv = ["sh", "-c", "IFS=; " + chance.choice(SHELL), "-", a, b]
            lines.append(f"subprocess.run({argv!r}, capture_output=True)")
        else:
            data = f"random.Random({chance.random()}).randbytes({chance.choice(SIZES)})"
            mode = chance.choice([0o700, 0o755, 0o770])
            code = chance.choice(PYTHON).format(a=repr(a), b=repr(b), data=data, mode=mode)
            lines.append(f"attempt({code!r})")
    return "\n".join([*lines, "pass"])


@pytest.mark.parametrize("mode", ["bwrap", "landlock"])
async def test_reverts_give_back_each_earlier_tree_and_spare_outside_edits(project, mode):
    async with recoil.open_runtime(project, python=sys.executable, sandbox=mode) as runtime:
        session = await runtime.create_session("work")
        await ok(session, PRELUDE)
        for seed in range(int(os.environ.get("ROUNDS", 8))):
            await ok(session, "[attempt(f'os.remove({n!r})') for n in os.listdir()]; pass")
            await ok(session, "[shutil.rmtree(name) for name in os.listdir()]; pass")
            await one_round(runtime, session, project, random.Random(f"{mode} {seed}"))


async def one_round(runtime, session, project, chance):
    files = ("a", "b", "d/a", "d/e/a", "f/a")
    plant(project, {name: chance.randbytes(chance.choice(SIZES)) for name in files})
    await session.checkpoint("start")
    trees, cells = [tree(project)], []
    for _ in range(3):
        result = await session.run(random_cell(chance))
        assert result.status == "ok" and "not kept" not in result.text, result.text
        cells.append(result.cell)
        trees.append(tree(project))

    async def revert(cell):
        if (await runtime.changes("work", cell)).output:
            return (await runtime.revert("work", cell)).text
        return ""

    if trees[3] != trees[2]:
        assert "Left" not in await revert(cells[2])
        assert tree(project) == trees[2]
        await runtime.revert()
        assert tree(project) == trees[3]
    regular = sorted(name for name, (mode, _) in trees[3].items() if mode.startswith("-"))
    if regular and chance.random() < 0.4:
        edited = chance.choice(regular)
        (project / edited).write_bytes(b"the user's own")
        for cell in reversed(cells):
            await revert(cell)
            assert (trees[3][edited][0], b"the user's own") in tree(project).values()
    elif chance.random() < 0.5:
        for cell, earlier in reversed(list(zip(cells, trees, strict=False))):
            said = await revert(cell)
            assert tree(project) == earlier, said
    else:
        said = (await session.restore("start", files=True)).text
        assert tree(project) == trees[0], said
