"""A session's finished cells, as they are read back from its log."""

from pathlib import Path

import pytest

from recoil import RecoilError
from recoil.model.commands import ReadHistory


async def test_the_code_of_cells_is_read_without_their_output(session):
    await session.run("print('x' * 1000)")
    assert (await session.history())[0].output == "x" * 1000 + "\n"
    log = Path((await session.info()).log)
    log.write_bytes(log.read_bytes().replace(b'"Output"', b'"Broken"'))
    with pytest.raises(RecoilError, match="removed or changed"):
        await session.history()
    (entry,) = await session.send(ReadHistory(with_output=False))
    assert entry.code == "print('x' * 1000)"
