"""Forks that share their parent's files, by choice or for want of an overlay."""

import pytest


async def test_a_reply_names_a_path_that_two_relatives_have_written(client, project):
    await client.ok("!echo before > sol.py")
    for name in ("one", "two"):
        await client.do("fork", name=name, files=False)
    await client.do("create", name="stranger")
    assert "also" not in await client.ok("!echo 1 > sol.py", session="one")
    assert "also" not in await client.ok("!echo 0 > sol.py", session="stranger")
    assert "'one' has also written sol.py" in await client.ok("!echo 2 > sol.py", session="two")
    assert (project / "sol.py").read_text() == "2\n"


async def test_adopting_a_fork_that_shares_files_takes_its_memory(client):
    await client.do("fork", name="fork", files=False)
    await client.ok("log = open('log', 'w'); x = 1", session="fork")
    await client.do("adopt", name="fork")
    assert (await client.ok("log.write('text') + x")).startswith("5")


@pytest.mark.slow
async def test_without_overlays_a_fork_says_that_it_shares_files(serve, project):
    async with serve("--sandbox", "off") as client:
        refused = await client.session("fork", name="fork", files=True)
        assert refused.status == "error"
        assert "bubblewrap" in refused.text
        reply = await client.do("fork", name="fork")
        assert all(word in reply for word in ("share", "checkpoint", "restore"))
        await client.ok("open('a.txt', 'w').close()", session="fork")
    assert (project / "a.txt").exists()
