from support.trees import ok, plant, tree


async def test_a_nodes_changes_are_listed_reverted_and_undone(open_runtime, project):
    plant(project, {"a.csv": "1", "raw/b": "2"})
    before = tree(project)
    async with open_runtime() as runtime:
        session = await runtime.create_session("work")
        assert (await session.info()).node
        assert "Deleted raw/" in await ok(session, "import os; os.system('rm -r raw')")
        assert (await runtime.changes()).output == "deleted raw/\ndeleted raw/b"
        await runtime.revert("work", 1)
        await ok(session, "open('a.csv', 'w').close()")
        await session.undo(files=True)
    assert tree(project) == before
