"""Random steps and ways back, checked against a model of memory and real copies of the tree.

After every move, memory is exact, and each path is exact or named. A refusal changes nothing.
`ROUNDS` and `FIRST_SEED` in the environment make a longer or another run.
"""

import os
import random
import shutil
import signal
import sqlite3
import sys
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace

import pytest
from click.testing import CliRunner
from support.client import until
from support.trees import exact_tree, ok, plant

import recoil
from recoil.cli.main import main
from recoil.file_undo.steps import Selection
from recoil.processes.table import host_pid, identify

NAMES = ["a", "b", "é c", "d", "d/a", "d/b", "d/e", "d/e/a", "f", "f/a"]
# On each side of the sizes from which a file has several chunks, and is not read for its digest.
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
    "os.link({a}, {b}, follow_symlinks=False) if not os.path.islink({a}) else None",
    "os.link({a}, {b}) or open({b}, 'r+b').write({data}) if not os.path.islink({a}) else None",
    "os.chmod({a}, {mode})",
    "os.setxattr({a}, 'user.tag', b'{mode}')",
]
FOLDERS = [
    *["os.rename({a}, {b})"] * 5,
    *["os.makedirs({a})"] * 2,
    "os.rename({a}, 'swap'); shutil.rmtree({b}); os.rename('swap', {b})",
    "os.rename({a}, 'swap'); os.rename({b}, {a}); os.rename('swap', {b})",
    "shutil.rmtree({a})",
    "os.rmdir({a})",
    "os.chmod({a}, 0o700)",
    "open({a}, 'w').write('same')",
    "open({a} + '/x', 'a').write('more')",
]
SHELL = ["mv -T $1 $2", "rm -rf $1", "cp -rT $1 $2", "sed -i s/a/bb/ $1", "echo x >> $1"]
TOOLS = """
import os, random, shutil, sqlite3, subprocess, threading
def attempt(code):
    try: exec(code)
    except OSError: pass
"""
PRELUDE = f"""{TOOLS}
seen = []
db = sqlite3.connect('app.db')
def commit(value):
    # Under Landlock alone, a change of the settings moves the session without its connections.
    db = globals().get('db') or sqlite3.connect('app.db')
    db.execute('insert into t values (?)', [value]); db.commit()
def rewrite(text):
    for n in range(40): open(f'pool/{{n}}', 'w').write(text)
"""
USERS_OWN = b"the user's own"


@dataclass(frozen=True)
class Moment:
    """A state that the session can go back to. `tree` is None if the files then are not known."""

    # The cells in memory, each with the value that it has added to `seen`.
    cells: tuple
    tree: dict | None
    outside_edits: int
    # How many steps had been taken.
    time: int


class Model:
    def __init__(self, runtime, session, project, chance, *, may_refuse):
        self.runtime, self.session, self.project, self.chance = runtime, session, project, chance
        self.may_refuse = may_refuse
        self.cells, self.outside_edits, self.time = (), 0, 0
        self.before, self.named, self.redo = {}, {}, None
        self.fill_disk = None

    def tree(self):
        found = exact_tree(self.project)
        # Going back may advance the counters in the database's header.
        with closing(sqlite3.connect(f"file:{self.project}/app.db?mode=ro", uri=True)) as db:
            assert db.execute("pragma integrity_check").fetchone() == ("ok",)
            found["app.db"] = db.execute("select * from t").fetchall()
        return found

    def now(self):
        self.time += 1
        return Moment(self.cells, self.tree(), self.outside_edits, self.time)

    def random_changes(self):
        chance, lines = self.chance, []
        for _ in range(chance.randint(1, 6)):
            a, b = chance.choices(NAMES, k=2)
            if chance.random() < 0.12:
                argv = ["sh", "-c", "IFS=; " + chance.choice(SHELL), "-", a, b]
                lines.append(f"subprocess.run({argv!r}, capture_output=True)")
            else:
                data = f"random.Random({chance.random()}).randbytes({chance.choice(SIZES)})"
                mode = chance.choice([0o700, 0o755, 0o770])
                code = chance.choice(PYTHON).format(a=repr(a), b=repr(b), data=data, mode=mode)
                lines.append(f"attempt({code!r})")
        return "\n".join(lines)

    def random_changes_to_folders(self):
        chance, lines = self.chance, []
        for _ in range(chance.randint(2, 10)):
            a, b = ("/".join(chance.choices("def", k=chance.randint(1, 3))) for _ in range(2))
            lines.append(f"attempt({chance.choice(FOLDERS).format(a=repr(a), b=repr(b))!r})")
        return "\n".join(lines)

    async def run(self, code, *, status="ok", is_quiet=True):
        before = self.now()
        result = await self.session.run(f"seen.append({self.time})\n{code}\npass")
        assert result.status == status, result.text
        assert self.may_refuse or not is_quiet or "not kept" not in result.text, result.text
        self.before[result.cell] = before if is_quiet else replace(before, tree=None)
        if status != "crashed":
            self.cells += ((result.cell, self.time),)
        return result.cell

    # Steps

    async def cell(self):
        await self.run(self.random_changes())

    async def failing_cell(self):
        await self.run(self.random_changes() + "\n1 / 0", status="error")

    async def crash(self):
        await self.run(self.random_changes() + "\nos._exit(1)", status="crashed")

    async def commit(self):
        await self.run(f"commit({self.time})")

    async def job(self):
        code = f"{TOOLS}\n{self.random_changes()}"
        result = await self.runtime.run_script(code=code, session=self.session.name)
        assert result.status == "ok", result.text

    async def edit(self):
        with suppress(recoil.RecoilError):
            files = self.runtime._core.workspace.files
            files.write(self.chance.choice(NAMES), f"edit {self.time}", self.session.step_owner)

    async def background_writer(self):
        await self.run(f"t = threading.Thread(target=rewrite, args=['{self.time}']); t.start()")
        for code in ("pass", "pass", "t.join(); del t"):
            await self.run(code, is_quiet=False)
        # A state with the thread in it would write again after going back there.
        self.before = {cell: each for cell, each in self.before.items() if each.tree is not None}

    async def outside_edit(self):
        tree = exact_tree(self.project)
        names = sorted(n for n, each in tree.items() if each.mode[0] == "-" and n != "app.db")
        (self.project / self.chance.choice(names)).write_bytes(USERS_OWN + bytes(self.time))
        self.outside_edits += 1

    async def change_settings(self):
        (folder := self.project.parent / f"allowed-{self.chance.random()}").mkdir()
        words = ["allow", "read", str(folder), "--project", str(self.project)]
        assert CliRunner().invoke(main, words).exit_code == 0

    # Ways back

    async def checkpoint(self):
        await self.session.checkpoint(name := self.chance.choice("xyz"))
        self.named[name] = self.now()

    async def restore(self):
        if self.named:
            name, files = self.chance.choice(sorted(self.named)), self.chance.random() < 0.8
            present = self.cells
            await self.move(
                self.named[name], files, lambda: self.session.restore(name, files=files)
            )
            # Of a line that the session had left, only the named checkpoint is sure to be kept.
            for cell, _ in set(self.cells) - set(present):
                self.before.pop(cell, None)

    async def undo(self):
        if cells := [cell for cell, _ in self.cells[-8:] if cell in self.before]:
            cell, files = self.chance.choice(cells), self.chance.random() < 0.8
            steps = sum(each >= cell for each, _ in self.cells)
            how = self.chance.choice([{"cell": cell}, {"steps": steps}])
            await self.move(self.before[cell], files, lambda: self.session.undo(files=files, **how))

    async def go_forward(self):
        if self.redo:
            await self.move(*self.redo, self.session.redo)

    async def revert_and_back(self):
        cell = await self.run(self.random_changes())
        after = self.now()
        if (await self.session.changes(cell)).output:
            self.check_files(self.before[cell], result := await self.session.revert(cell))
            if result.files.restored or result.files.removed:
                self.check_files(after, await self.session.revert())

    async def revert_since(self):
        cells = [cell for cell, _ in self.cells if cell in self.before]
        if cells and (await self.session.changes(since=(cell := self.chance.choice(cells)))).output:
            target = self.before[cell]
            self.check_files(target, await self.session.revert(since=cell))
            # The revert stays in force, so no later moment has its own files any more.

            def forget(moment):
                return replace(moment, tree=None) if moment.time > target.time else moment

            self.before = {key: forget(each) for key, each in self.before.items()}
            self.named = {key: forget(each) for key, each in self.named.items()}
            self.redo = self.redo and (forget(self.redo[0]), self.redo[1])

    async def fork_and_drop(self):
        """A fork has the session's past too, and its moves leave the session alone."""
        fork = await self.session.fork(files=False)
        await ok(fork, "seen.append(-1)")
        assert (await fork.run("seen.append(-2); os._exit(1)")).status == "crashed"
        await fork.undo()
        assert await fork.get("seen") == [value for _, value in self.cells]
        for name in self.chance.sample(sorted(self.named), min(len(self.named), 1)):
            await fork.restore(name)
            assert await fork.get("seen") == [value for _, value in self.named[name].cells]
        await fork.close()

    async def fork_and_adopt(self):
        before, fork = self.now(), await self.session.fork()
        if (await fork.info()).own_files:
            await ok(fork, f"seen.append({self.time})\n{self.random_changes()}\npass")
            assert self.tree() == before.tree
            await self.session.adopt(fork.name)
            cell = (await self.session.history())[-1].number
            self.before[cell], self.redo = before, (before, True)
            self.cells += ((cell, self.time),)
        else:
            await fork.close()

    async def kill_checkpoint(self):
        await self.run("pass")
        await self.session.checkpoint("doomed")
        await self.run("pass")
        checkpoint = self.session._context.timeline.checkpoints.named["doomed"]
        keeper = checkpoint.keeper
        pid = host_pid(keeper.root_pid, checkpoint.pid) if keeper.adopts_orphans else checkpoint.pid
        os.kill(pid, signal.SIGKILL)
        await until(lambda: not identify(pid))
        del self.before[self.cells[-1][0]]
        await self.cell()
        present = self.now()
        with pytest.raises(recoil.RecoilError, match="could not be woken"):
            await self.session.restore("doomed", files=True)
        assert self.tree() == present.tree

    async def move(self, target, files, go):
        present = self.now()
        try:
            with (
                self.fill_disk() if self.fill_disk and self.chance.random() < 0.4 else nullcontext()
            ):
                result = await go()
        except recoil.RecoilError as error:
            assert self.may_refuse and error.code == "FILE_ERROR", error
            assert self.tree() == present.tree, error
            return
        self.cells, self.redo = target.cells, (present, files)
        if files:
            self.check_files(target, result)
        else:
            assert self.tree() == present.tree and result.files is None

    def check_files(self, target, result):
        tree, left = self.tree(), [each.path for each in result.files.left]
        if target.tree is None:
            return
        differing = {
            n for n in tree.keys() | target.tree.keys() if tree.get(n) != target.tree.get(n)
        }
        if target.outside_edits == self.outside_edits and not (left and self.may_refuse):
            assert not differing and not left, self.explain(target, {*differing, *left}, result)
            return
        # What is left now is no longer the session's alone, for any earlier moment.
        self.outside_edits += 1
        if not left:
            is_the_users = USERS_OWN.decode() in repr([tree.get(name) for name in differing])
            assert not differing or is_the_users, self.explain(target, differing, result)

    def explain(self, target, names, result):
        """For a failure: what the paths should be and are, and the entries about their files."""
        history, tree = self.runtime._core.workspace.history.reader, self.tree()
        steps = {step.id: step for step in history.steps(self.session.step_owner.id)}
        lines = [result.text, *(f"{n}: {target.tree.get(n)} != {tree.get(n)}" for n in names)]
        entries = sorted(history.entries(Selection(list(steps.values()))), key=lambda e: e.time)
        own = [entry for entry in entries if history.name(entry.path) in names]
        inodes = {each.inode for entry in own for each in (entry.before, entry.after) if each}
        for entry in entries:
            versions = [
                v and (v.inode, v.links, v.size, v.digest[:4]) for v in (entry.before, entry.after)
            ]
            if (
                entry in own
                or entry.moved_to
                or any(each and each[0] in inodes for each in versions)
            ):
                flags = [name for name in entry.__slots__ if getattr(entry, name) is True]
                where = steps[entry.step].kind, *entry.position, history.name(entry.path)
                lines.append(
                    f"{where} {versions} {entry.moved_to and history.name(entry.moved_to)} {flags}"
                )
        return "\n".join(lines)

    async def check_memory(self):
        (seen,) = (await self.session.variables("seen")).listed
        assert seen.preview.replace("\n", "") == repr([value for _, value in self.cells])
        assert [entry.number for entry in await self.session.history()][1:] == [
            cell for cell, _ in self.cells
        ]


MOVES = {
    Model.cell: 10,
    Model.failing_cell: 1,
    Model.crash: 1,
    Model.commit: 2,
    Model.job: 1,
    Model.edit: 1,
    Model.background_writer: 0.5,
    Model.outside_edit: 0.7,
    Model.change_settings: 0.3,
    Model.checkpoint: 2,
    Model.restore: 3,
    Model.undo: 4,
    Model.go_forward: 2,
    Model.revert_and_back: 2,
    Model.revert_since: 1,
    Model.fork_and_drop: 0.7,
    Model.fork_and_adopt: 1,
    Model.kill_checkpoint: 0.3,
}


async def play(project, seeds, moves, *, fill_disk=None, **settings):
    first = int(os.environ.get("FIRST_SEED", 0))
    may_refuse = bool(fill_disk or "file_history_mb" in settings)
    async with recoil.open_runtime(project, python=sys.executable, **settings) as runtime:
        for seed in range(first, first + int(os.environ.get("ROUNDS", seeds))):
            chance = random.Random(f"{seed} {settings}")
            start_afresh(project, chance)
            session = await runtime.create_session()
            await ok(session, PRELUDE)
            model = Model(runtime, session, project, chance, may_refuse=may_refuse)
            model.fill_disk = fill_disk
            for move in chance.choices(list(MOVES), list(MOVES.values()), k=moves):
                print("seed", seed, move.__name__)
                await move(model)
                await model.check_memory()
            await session.close()


def start_afresh(project, chance):
    for path in project.iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    files = ("a", "b", "d/a", "d/e/a", "f/a")
    plant(project, {name: chance.randbytes(chance.choice(SIZES)) for name in files})
    plant(project, {f"pool/{number}": "first" for number in range(40)})
    os.link(project / "b", project / "d/b")
    with closing(sqlite3.connect(project / "app.db")) as db:
        db.execute("create table t(a)")


SETTINGS = {
    "bwrap": {"sandbox": "bwrap"},
    "landlock": {"sandbox": "landlock"},
    "small budget": {"file_history_mb": 3},
    "comparison": {"sandbox": "off"},
}


@pytest.mark.parametrize("kind", SETTINGS)
async def test_after_every_move_each_path_is_exact_or_named(project, kind):
    await play(project, 2, 25, **SETTINGS[kind])


@pytest.mark.slow
@pytest.mark.parametrize("kind", SETTINGS)
async def test_so_it_is_in_longer_runs(project, kind):
    await play(project, 4, 50, **SETTINGS[kind])


@pytest.mark.slow
async def test_so_it_is_when_folders_are_renamed_into_each_other(project, monkeypatch):
    monkeypatch.setattr(Model, "random_changes", Model.random_changes_to_folders)
    await play(project, 4, 30)


@pytest.mark.slow
async def test_so_it_is_on_the_path_that_macos_takes(project, monkeypatch):
    monkeypatch.setenv("RECOIL_PORTABLE", "1")
    await play(project, 2, 40, sandbox="off")


@pytest.mark.slow
async def test_so_it_is_when_the_disk_is_full(small_disk, monkeypatch):
    monkeypatch.setenv("RECOIL_HOME", str(small_disk.path / "home"))
    (project := small_disk.path / "project").mkdir()
    await play(project, 3, 40, fill_disk=small_disk.filled)
