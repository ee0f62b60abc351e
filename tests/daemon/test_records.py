import os
import time

from recoil.daemon.records import save_all


async def test_only_old_automatic_saves_are_removed(runtime, session):
    await session.run("x = 1")
    days_old = {
        "kept-a-20200101-0000-abcd": 15,
        "kept-b-20200101-0000-abcd": 13,
        "kept-for-monday": 400,
    }
    saves = runtime._core.services.saves
    for name, days in days_old.items():
        await session.save(name)
        os.utime(saves.path(name), (time.time() - days * 24 * 3600,) * 2)
    new = (await save_all(runtime._core))["work"]["name"]
    assert [save.name for save in saves.listing()] == [new, *list(days_old)[1:]]
