import pytest

# With RESOLVE_IN_ROOT, "/" is the descriptor's folder, for the name and for every symlink.
EMPTY_IT = """
import ctypes, os
how = (ctypes.c_uint64 * 3)(os.O_WRONLY | os.O_TRUNC, 0, 0x10)
root = os.open("data", os.O_PATH)
os.close(ctypes.CDLL(None).syscall(437, root, {name!r}, how, ctypes.c_size_t(24)))
"""


@pytest.mark.parametrize("name", [b"/notes.txt", b"../../notes.txt", b"link", b"top/notes.txt"])
async def test_a_file_that_is_emptied_below_another_root_goes_back(client, project, name):
    (data := project / "data").mkdir()
    (notes := data / "notes.txt").write_text("original")
    (data / "link").symlink_to("/notes.txt")
    (data / "top").symlink_to("/")
    await client.ok(EMPTY_IT.format(name=name))
    assert notes.read_text() == ""
    await client.do("revert")
    assert notes.read_text() == "original"
