"""The kernel loads its module for a library only when that library and a hook call for it."""

import importlib
import re
from pathlib import Path

from recoil.kernel.libraries import known

HOOKS = {hook for _, offered in known.LIBRARIES.values() for hook in offered}
LOADED = """
import gc, types
names = (each.__name__ for each in gc.get_objects() if type(each) is types.ModuleType)
sorted(name.rpartition(".")[2] for name in names if name.startswith("recoil.kernel.libraries."))
"""


def test_every_module_and_every_hook_that_it_defines_is_listed():
    modules = {path.stem for path in Path(known.__file__).parent.glob("*.py")}
    assert modules - {"__init__", "known"} == set(known.LIBRARIES)
    for name, (_, offered) in known.LIBRARIES.items():
        defined = HOOKS & vars(importlib.import_module(f"{known.__package__}.{name}")).keys()
        assert defined and defined <= set(offered), name
    assert set(re.findall(r"`(\w+)", known.__doc__)) >= HOOKS


async def test_a_module_is_loaded_on_first_need(session):
    code = "import decimal, sqlite3; log = open('log', 'w'); log.write('x')"
    assert (await session.run(code)).status == "ok"
    assert set((await session.run(LOADED)).value) <= {"known"}
    await session.save("libraries")
    assert {"sqlite", "standard"} <= set((await session.run(LOADED)).value)
    assert "numpy" not in (await session.run(LOADED)).value
