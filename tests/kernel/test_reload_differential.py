"""A reload leaves a project's modules as a fresh process would have them, over generated edits."""

import os
import random
import subprocess
import sys

import pytest

import recoil

# Each module is a list of slots, and each slot a list of the forms that it can take. An edit gives
# a slot another form, or another number for `#`. Any choice of forms is a valid program.
PROJECT = {
    "base": [
        ["import abc, dataclasses, enum, functools, random"],
        ["RATE = #", "RATE = #\nRATE += #", "RATE = sum(range(#))"],
        ["STEPS = []", "STEPS = [abs]"],
        ["PLUGINS = {}"],
        ["COUNT = #"],
        ["rng = random.Random(#)"],
        [
            "def scale(n): return n * #",
            "def scale(n, k=#): return n * k + RATE",
            "@functools.cache\ndef scale(n): return n + RATE + #",
        ],
        [
            "def step(f):\n STEPS.append(f)\n return f",
            "def step(f):\n STEPS.insert(0, f)\n return f",
            "def step(f):\n STEPS.append(lambda n: f(n) + #)\n return f",
        ],
        [
            "def plugin(name):\n def add(f):\n  PLUGINS[name + '#'] = f\n  return f\n return add",
            "def plugin(name):\n def add(f):\n  PLUGINS[name] = f(#)\n  return f\n return add",
        ],
        ["def count():\n global COUNT\n COUNT += #\n return COUNT"],
        [
            "def memo(f):\n seen = {}\n def get(n):\n  if n not in seen: seen[n] = f(n)\n"
            "  return seen[n]\n return get"
        ],
        ["class Shape(abc.ABC):\n kinds = []"],
        ["", " def __init_subclass__(cls): cls.kinds.append(cls)"],
        [" SIDES = #", " SIDES = RATE"],
        [" @abc.abstractmethod\n def area(self): ...", " def area(self): return self.SIDES"],
        ["class Registry:\n def __init__(self): self.items = [#]"],
        [" def add(self, n): self.items.append(n + #)"],
        ["", " def __eq__(self, other): return True", " def __len__(self): return #"],
        ["registry = Registry()"],
        ["", "registry.add(#)", "registry.add(scale(#))"],
        ["FIRST = count()", "FIRST = rng.randrange(99)", "FIRST = len(STEPS)"],
    ],
    "parts": [
        ["import base, dataclasses, enum\nfrom base import *", "from base import *\nimport base"],
        ["", "@step\ndef double(n): return n * #", "@step\ndef double(n, k=#): return n * k"],
        ["EARLY = len(STEPS) + #", "EARLY = [f(#) for f in STEPS]", "EARLY = count()"],
        ["", "@base.step\ndef shift(n): return scale(n) + #", "STEPS.append(lambda n: n - #)"],
        ["", "@plugin('a')\ndef one(n): return n + #", "PLUGINS['b'] = #"],
        ["@memo\ndef slow(n): return scale(n) + #", "def slow(n): return #"],
        ["class Square(Shape):\n name = 'square#'"],
        ["", " def area(self): return # * self.SIDES", " def area(self, k=#): return k"],
        ["", "class Blob(Shape): pass"],
        ["@dataclasses.dataclass\nclass Settings:\n timeout: int = #"],
        [
            "",
            " retries: int = RATE",
            " tags: list = dataclasses.field(default_factory=lambda:[#])",
        ],
        ["", " def __post_init__(self): self.timeout += scale(#)"],
        [" @property\n def limit(self): return self.timeout * #"],
        ["settings = Settings()", "settings = Settings(#)"],
        ["", "settings.timeout += #", "registry.add(settings.limit)"],
        ["class Level(enum.Enum):\n LOW = #", "class Level(enum.Enum):\n LOW = RATE\n HIGH = -1"],
    ],
    "app": [
        ["import base, parts\nfrom parts import settings, Level"],
        ["LIMIT = settings.limit", "LIMIT = parts.slow(#)", "LIMIT = Level.LOW.value"],
        ["TABLE = {}", "TABLE = {0: LIMIT}"],
        ["def fill(table): table[#] = base.scale(#)", "def fill(table): TABLE['k'] = #"],
        ["", "fill(TABLE)", "for i in range(#):\n TABLE[i] = base.scale(i)"],
        ["SCALED = list(map(base.scale, [1, #]))", "SCALED = sorted(TABLE, key=str)"],
        ["def total(n):\n for f in base.STEPS: n = f(n)\n return n + #"],
        ["TOTAL = total(#)", "tmp = total(#)\nTOTAL = tmp + #\ndel tmp", "TOTAL = base.count()"],
        ["", "DRAW = base.rng.randrange(99)", "base.registry.add(TOTAL)"],
        ["if __name__ == '__main__':\n print(total(#) / 0)"],
    ],
}
OBSERVE = """
import abc, enum, app, base, parts
def show(value):
    if isinstance(value, (list, tuple)):
        return [show(each) for each in value]
    if isinstance(value, dict):
        return [(key, show(each)) for key, each in value.items()]
    if isinstance(value, enum.EnumMeta):
        return [(each.name, each.value) for each in value]
    if isinstance(value, abc.ABCMeta):
        made = None if value.__abstractmethods__ else value().area()
        return value.__name__, made, [k is getattr(parts, k.__name__, 0) for k in value.kinds]
    if isinstance(value, type):
        return show(value())
    if isinstance(value, (base.Registry, parts.Settings)):
        return vars(value), value.__hash__ is None, bool(value), getattr(value, "limit", 0)
    return value(3) if callable(value) else value
SKIPPED = "abc dataclasses enum functools random base parts rng step plugin count memo fill i"
for module in (base, parts, app):
    for name, value in sorted(vars(module).items()):
        if name[0] != "_" and name not in SKIPPED.split():
            print(module.__name__, name, show(value))
"""
SEEDS = int(os.environ.get("RELOAD_SEEDS", "12"))
EDITS_PER_SEED = 4


def choose(rng, forms):
    return "".join(str(rng.randrange(1, 9)) if c == "#" else c for c in rng.choice(forms))


def write(folder, chosen):
    for name, slots in chosen.items():
        (folder / f"{name}.py").write_text("\n".join(slots) + "\n")


@pytest.fixture(scope="module")
async def shared(tmp_path_factory):
    root = tmp_path_factory.mktemp("differential")
    async with recoil.open_runtime(root, python=sys.executable) as runtime:
        yield runtime, root


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_a_reload_gives_what_a_fresh_process_gives(shared, seed):
    runtime, root = shared
    rng, folder = random.Random(seed), root / f"p{seed}"
    folder.mkdir()
    chosen = {name: [choose(rng, forms) for forms in slots] for name, slots in PROJECT.items()}
    write(folder, chosen)
    session = await runtime.create_session(folder.name, project=str(folder))
    assert (await session.run(OBSERVE)).status == "ok"
    for _ in range(EDITS_PER_SEED):
        edits = []
        for name in rng.choices(list(PROJECT), k=rng.randint(1, 4)):
            slot = rng.randrange(len(PROJECT[name]))
            edits.append((name, chosen[name][slot], choose(rng, PROJECT[name][slot])))
            chosen[name][slot] = edits[-1][2]
        write(folder, chosen)
        reply = await session.run("%autoreload")
        assert reply.status == "ok", f"{edits} {reply.text}"
        command = [sys.executable, "-BS", "-c", OBSERVE]
        fresh = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
        seen = (await session.run(OBSERVE)).output
        assert seen.splitlines() == fresh.stdout.splitlines(), f"{edits} {reply.text}"
    await session.close()
