"""Edited modules reach a live session."""

import itertools
import os
import sys
from textwrap import dedent

import pytest
from support.pythons import find_python

import recoil

numbers = itertools.count()


class Workbench:
    def __init__(self, session, folder):
        self.session, self.folder = session, folder

    def write(self, **modules):
        for name, source in modules.items():
            path = self.folder / f"{name.replace('_dot_', '/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(dedent(source))

    def edit(self, name, *pairs):
        path = self.folder / f"{name.replace('_dot_', '/')}.py"
        text = path.read_text()
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        path.write_text(text)

    async def value(self, code):
        result = await self.session.run(code)
        assert result.status == "ok", result.text
        return result.output

    async def reload(self, status="ok"):
        result = await self.session.run("%autoreload")
        assert result.status == status, result.text
        return result.text


@pytest.fixture(scope="module", params=["own", "3.9", "3.14"])
async def shared(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("reload")
    python = sys.executable if request.param == "own" else find_python(request.param)
    async with recoil.open_runtime(root, python=str(python)) as runtime:
        yield runtime, root


@pytest.fixture
async def work(shared):
    runtime, root = shared
    folder = root / f"p{next(numbers)}"
    folder.mkdir()
    session = await runtime.create_session(folder.name, project=str(folder))
    yield Workbench(session, folder)
    await session.close()


SHOP = """
    CACHE = {}
    print("loading")

    def price(n):
        return n * 2

    def multiplier(k):
        return lambda n: n * k

    class Cart:
        made = 0

        def __init__(self):
            Cart.made += 1
            self.__items = [1, 2]

        @property
        def total(self):
            return sum(self.__items)

        def describe(self):
            return "cart"

        def unused(self):
            pass
"""


async def test_every_holder_gets_the_new_code_and_state_stays(work):
    work.write(shop=SHOP)
    await work.value(
        "import shop\nfrom shop import price, Cart\nclass Mine(Cart): pass\n"
        "cart = Mine(); describe = cart.describe; triple = shop.multiplier(3); shop.CACHE[1] = 2"
    )
    work.edit("shop", "CACHE", "\n\nCACHE", "n * 2", "n * 5", "n * k", "n + k", '"cart"', '"new"')
    work.edit("shop", "sum(", "max(")
    assert await work.reload() == "[recoil] Reloaded shop."
    seen = "price(1), cart.total, describe(), triple(1), shop.CACHE, Cart.made"
    assert await work.value(seen) == "(5, 2, 'new', 4, {1: 2}, 1)"
    assert "No loaded module" in await work.reload()


async def test_members_and_parameters_come_and_go(work):
    work.write(shop=SHOP)
    await work.value("from shop import *\ncart = Cart()")
    added = "def first(self):\n        return self.__items[0], super().__eq__(self)"
    work.edit("shop", "def unused(self):\n        pass", added, "price(n)", "price(n, k=7)")
    work.edit("shop", "n * 2", "n * k", "made = 0", "made = 0\n    LIMIT = 9")
    assert await work.reload() == "[recoil] Reloaded shop."
    seen = "price(1), cart.first(), cart.LIMIT, Cart.made, hasattr(cart, 'unused')"
    assert await work.value(seen) == "(7, (1, True), 9, 1, False)"
    work.edit("shop", "self.__items[0]", "self.__items[1]", "n * k", "n - k")
    await work.reload()
    assert await work.value("price(1), cart.first()") == "(-6, (2, True))"


async def test_values_follow_through_other_modules(work):
    work.write(
        app_dot___init__="from .rates import *",
        app_dot_rates="VAT = 19\nCODES = []\nCODES.append(VAT)\nCODES.append('x')",
        app_dot_bills="""
            from . import rates, VAT
            SEEN = []
            def build(): return rates.VAT + 100
            GROSS = build()
            def tax(rate=VAT): return rate
        """,
    )
    await work.value(
        "from app.bills import VAT as v, tax, SEEN; import app; SEEN.append(1); n = 19"
    )
    work.edit("app_dot_rates", "19", "20")
    assert "app.bills.GROSS" in await work.reload()
    seen = "v, n, tax(), app.bills.GROSS, app.CODES, app.bills.SEEN"
    assert await work.value(seen) == "(20, 19, 20, 120, [20, 'x'], [1])"


async def test_a_module_may_import_what_another_gains_in_the_same_reload(work):
    work.write(a="def f(): return 1", b="")
    await work.value("import a, b")
    work.write(
        a="from b import g\nimport c\ndef f(): return g() + c.N", b="def g(): return 2", c="N=3"
    )
    await work.reload()
    assert await work.value("a.f()") == "5"


async def test_decorators_do_not_register_twice_and_caches_are_emptied(work):
    work.write(
        web="""
        import functools
        ROUTES = []
        def route(f):
            ROUTES.append(functools.wraps(f)(lambda: f()))
            return ROUTES[-1]
        def word(): return "old"
        @route
        def index(): return 1
        @functools.lru_cache
        def cached(): return word()
        """
    )
    await work.value("import web; web.cached()")
    work.edit("web", "return 1", "return 2", '"old"', '"new"')
    await work.reload()
    assert await work.value("[r() for r in web.ROUTES], web.cached()") == "([2], 'new')"


async def test_a_dataclass_gains_a_field_and_stays_the_same_class(work):
    source = "from dataclasses import *\n@dataclass(frozen=True)\nclass P:\n    x: int\n"
    work.write(
        points=source, more="from points import *\n@dataclass(frozen=True)\nclass Q(P): pass"
    )
    await work.value("from more import P, Q; p = P(1)")
    work.write(points=source + "    y: int = 5\n")
    await work.reload()
    assert await work.value("p, p == P(1, 5), Q(1, 2)") == "(P(x=1, y=5), True, Q(x=1, y=2))"


async def test_what_stays_old_is_named(work):
    work.write(
        kinds="""
        import enum
        class Colour(enum.Enum):
            RED = 1
        class Slim:
            __slots__ = ("a",)
        class Box:
            def __init__(self): self.a = 1
        def count():
            yield 1
        def gone(): pass
        def unheld(): pass
        """
    )
    await work.value(
        "from kinds import gone, Colour; import kinds\n"
        "held = Colour.RED, kinds.Slim(), kinds.Box(), kinds.count()"
    )
    work.edit("kinds", "RED = 1", "RED = 1; BLUE = 2", '"a",', '"a", "b"', "yield 1", "yield 2")
    work.edit(
        "kinds", "self.a = 1", "self.a = self.b = 1", "def gone(): pass\ndef unheld(): pass", ""
    )
    said = (await work.reload()).partition("Not updated")[2]
    for name in ("old Colour", "old Slim", "Box objects, which lack b", "of count", "old gone"):
        assert name in said
    assert "unheld" not in said
    assert await work.value("Colour.BLUE.value, hasattr(kinds, 'gone')") == "(2, False)"


@pytest.mark.parametrize(("fault", "error"), [("def (", "SyntaxError"), ("1 / 0", "ZeroDivision")])
async def test_a_fault_leaves_every_module_as_it_was(work, fault, error):
    work.write(shop=SHOP, other="N = 1\n")
    await work.value("import shop, other; cart = shop.Cart()")
    work.edit("shop", "n * 2", "n * 5", "made = 0", "made = 7", "def unused", "def renamed")
    work.write(other=f"N = 2\nM = 3\n{fault}")
    said = await work.reload("error")
    assert error in said
    assert 'other.py", line 3' in said
    seen = "shop.price(1), cart.made, cart.unused(), other.N, hasattr(other, 'M')"
    assert await work.value(seen) == "(2, 1, None, 1, False)"
    work.write(other="N = 2")
    await work.reload()
    assert await work.value("shop.price(1), other.N") == "(5, 2)"


async def test_a_reload_can_be_undone_and_done_again(work):
    work.write(shop=SHOP)
    await work.value("from shop import price")
    work.edit("shop", "n * 2", "n * 5")
    await work.reload()
    await work.session.undo()
    assert await work.value("price(1)") == "2"
    await work.reload()
    assert await work.value("price(1)") == "5"


async def test_a_failing_cell_that_may_have_run_old_code_says_so_each_time(work):
    work.write(shop=SHOP)
    await work.value("from shop import price; n = 0")
    work.edit("shop", "n * 2", "n * 5")
    cells = ["1", "price(1)", "assert price(1) == 5", "price(None)", "1 / n", "def ("]
    told = [bool((await work.session.run(code)).notices) for code in cells]
    assert told == [True, False, True, True, False, False]


async def test_an_edit_that_keeps_size_and_time_is_seen(shared, work):
    runtime, _ = shared
    path = work.folder / "rates.py"
    (work.folder / "main.py").write_text("import rates; print(rates.VAT)")
    for vat in ("19", "20", "21"):
        path.write_text(f"VAT = {vat}")
        os.utime(path, (1e9, 1e9))
        assert (await runtime.run_script(work.folder / "main.py")).text.strip() == vat
    await work.value("import rates, os")
    result = await work.session.run("print('VAT = 22', end='', file=open('rates.py', 'w'))")
    assert "Edited since it was imported: rates" in result.text


async def test_an_edit_in_the_importing_cell_is_seen(work):
    code = "open('r.py', 'w').write('V = 1'); import r; _ = open('r.py', 'w').write('V = 2')"
    assert "imported: r." in (await work.session.run(code)).text


async def test_idle_pools_get_new_workers_and_other_processes_are_named(work):
    work.write(jobs="import time\ndef answer(_=0): return 1\ndef wait(): time.sleep(100)")
    await work.value(
        "import jobs, multiprocessing, concurrent.futures as futures\n"
        "fork = multiprocessing.get_context('fork')\n"
        "fork.Process(target=jobs.wait, name='waiter', daemon=True).start()\n"
        "pool, executor = fork.Pool(1), futures.ProcessPoolExecutor(1, fork)\n"
        "def ask(): return pool.apply(jobs.answer), executor.submit(jobs.answer).result()\n"
        "ask()"
    )
    work.edit("jobs", "return 1", "return 2")
    said = await work.reload()
    assert "waiter" in said
    assert said.count("child process") == 1
    assert await work.value("ask()") == "(2, 2)"


async def test_what_no_reload_can_take_back_is_named(work):
    work.write(
        service="""
        import atexit, functools, sys
        sys.path.append("vendor")
        MEMO = {}
        STEPS = [len]
        def lookup(key): return MEMO.setdefault(key, "old")
        def banner(): print("old")
        banner()
        @atexit.register
        def goodbye(): pass
        class Client:
            def __init__(self): self.retries = 1
            @functools.cached_property
            def url(self): return "old"
        client = Client()
        """
    )
    await work.value(
        "import atexit, service; service.lookup(1); mine = service.client; mine.url\n"
        "service.STEPS.append(lambda: 0); handlers = atexit._ncallbacks()"
    )
    work.edit("service", 'sys.path.append("vendor")', "", '"old"', '"new"', "= 1", "= 2")
    work.edit("service", "goodbye()", "goodbye(loudly=False)", "[len]", "[abs]")
    said = (await work.reload()).partition("Not updated")[2]
    for name in (
        "sys.path.append",
        "service.MEMO",
        "banner()",
        "goodbye",
        "`mine`",
        "service.STEPS",
    ):
        assert name in said
    assert "replay" in said
    seen = "service.client.retries, mine.url, atexit._ncallbacks() - handlers, service.goodbye(1)"
    assert await work.value(seen) == "(2, 'new', 0, None)"


async def test_an_edit_of_a_method_leaves_the_modules_objects_their_state(work):
    work.write(
        store="""
        import os
        class Cache:
            def __init__(self): self.data = {}
            def get(self, key): return self.data.get(key)
            def __repr__(self): return "old"
        def work(): return 1
        cache = Cache()
        HOME = os.environ.get("HOME")
        JOBS = {"work": work}
        """
    )
    await work.value("import store; store.cache.data[1] = 2; store.JOBS['x'] = 0")
    work.edit("store", "get(key)", "get(key, 0)", '"old"', '"new"', "return 1", "return 2")
    assert await work.reload() == "[recoil] Reloaded store."
    assert await work.value("store.cache.get(1), len(store.JOBS)") == "(2, 2)"


async def test_operators_and_metaclasses_are_followed_and_no_further(work):
    work.write(
        money="""
        KINDS = []
        LOG = []
        class Meta(type):
            def __init__(cls, *given): KINDS.append(cls)
        class Money(metaclass=Meta):
            def __init__(self, n): self.n = check(n, LOG)
            def __add__(self, other): return Money(self.n + other.n)
            def __repr__(self): return "old"
        def check(n, log): return n if isinstance(n, (int, Money)) else log.copy()
        ONE = Money(1)
        TWO = ONE + ONE
        """
    )
    await work.value("import money; money.LOG.append(0); kind = money.Money")
    work.edit("money", '"old"', '"new"')
    assert await work.reload() == "[recoil] Reloaded money."
    work.edit("money", "+ other.n", "+ other.n + 5")
    assert await work.reload() == "[recoil] Reloaded money. Set anew: money.TWO."
    work.edit("money", "    def __repr__", "    def half(self): return 0.5\n    def __repr__")
    await work.reload()
    seen = "money.TWO.n, money.LOG, money.KINDS == [kind], kind(1).half()"
    assert await work.value(seen) == "(7, [0], True, 0.5)"
