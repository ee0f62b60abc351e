"""`files` with `edit`, and `read` with `line`."""

import asyncio
import os
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recoil.errors import RecoilError
from recoil.masking import Masker
from recoil.workspace.editing import replace_passage
from recoil.workspace.files import MAX_EDITED_BYTES

pytestmark = pytest.mark.anyio

SECRET = "sk-live-4f9a7c2e81b6d035"
CODE = """\
def total(rows):
    amount = 0
    for row in rows:
        amount += row
    return amount
"""


async def edit(client, old, content, path="a.txt"):
    return await client.call("files", action="edit", path=path, old=old, content=content)


@pytest.mark.parametrize(
    ("before", "old", "content", "after"),
    [
        (b"a\nb\nc\n", "b\n", "", b"a\nc\n"),
        (b"\xef\xbb\xbfa\nb", "a", "\u00e9", b"\xef\xbb\xbf\xc3\xa9\nb"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "a\r\nb", "c\r\nd", b"c\r\nd\r\n"),
        (b"a\nb\r\nc\nd\r\n", "a\nb\nc\n", "new\na\nb\nC\n", b"new\na\nb\r\nC\nd\r\n"),
        (b"caf\xe9\nb\n\xff", "b", r"\1 $0", b"caf\xe9\n\\1 $0\n\xff"),
        (b"a\rb\r", "b", "c", b"a\rc\r"),
    ],
)
async def test_an_edit_keeps_every_other_byte(client, project, before, old, content, after):
    (project / "a.txt").write_bytes(before)
    reply = await edit(client, old, content)
    assert reply.status == "ok", reply.text
    assert (project / "a.txt").read_bytes() == after


@given(*[st.text("ab\n", max_size=size) for size in (12, 3, 3)], st.sampled_from(["\n", "\r\n"]))
def test_an_edit_is_made_just_where_one_place_matches(text, old, new, line_end):
    text, old = f"{text}.\n", old or "a"
    places = [index for index in range(len(text)) if text.startswith(old, index)]
    arguments = (text.replace("\n", line_end), old, new, "a.txt", Masker())
    if len(places) == 1 and old != new:
        assert replace_passage(*arguments).text == text.replace(old, new).replace("\n", line_end)
    else:
        with pytest.raises(RecoilError):
            replace_passage(*arguments)


async def test_an_edit_keeps_the_mode_and_a_link_and_can_be_reverted(client, project):
    (project / "run.sh").write_text("\n\necho one\n")
    (project / "run.sh").chmod(0o750)
    os.setxattr(project / "run.sh", "user.origin", b"mine")
    (project / "link").symlink_to("run.sh")
    assert "at line 3" in (await edit(client, "one", "two", "link")).text
    assert (project / "link").is_symlink() and "two" in (project / "run.sh").read_text()
    assert stat.S_IMODE((project / "run.sh").stat().st_mode) == 0o750
    assert os.getxattr(project / "run.sh", "user.origin") == b"mine"
    await client.do("revert")
    assert (project / "run.sh").read_text() == "\n\necho one\n"


@pytest.mark.parametrize(
    ("text", "old", "said"),
    [
        (CODE, "for row in rows:\n\tamount += row", "3:     for row in rows:\n4:         amount"),
        (CODE, "retrun amuont", "Read the file"),
        (CODE, "    return amuont", "5:     return amount\n[recoil] Nothing"),
        (CODE, "rows", "1: def total(rows):\n3:     for row in rows:"),
        ("aaa", "aa", "2 places"),
        ("a\n" * 50, "a", "more than 10 places"),
        (CODE, "", "needs `old`"),
        ("new", "new", "the same as"),
        ("a\0b", "a", "binary"),
    ],
)
async def test_a_refused_edit_says_why_and_changes_nothing(client, project, text, old, said):
    (project / "a.txt").write_text(text)
    reply = await edit(client, old, "new")
    assert reply.status == "error" and said in reply.text, reply.text
    assert (project / "a.txt").read_text() == text


async def test_a_missing_read_only_or_huge_file_is_not_edited(client, project):
    assert "No such file" in (await edit(client, "a", "b", "folder/a.txt")).text
    assert not (project / "folder").exists()
    (project / "a.txt").write_text("a")
    (project / "a.txt").chmod(0o444)
    assert os.geteuid() == 0 or "Permission denied" in (await edit(client, "a", "b")).text
    (project / "huge").touch()
    os.truncate(project / "huge", MAX_EDITED_BYTES + 1)
    assert (await edit(client, "a", "b", "huge")).code == "LIMIT_ERROR"
    assert sorted(os.listdir(project)) == ["a.txt", "huge"]


async def test_an_edit_neither_shows_nor_confirms_nor_overwrites_a_secret(client, project):
    text = f"API_KEY={SECRET}\nDEBUG=0\n"
    (project / ".env").write_text(text)
    right, wrong = [await edit(client, f"API_KEY={s}", "", ".env") for s in ("sk-l", "zq-z")]
    assert right.text == wrong.text and "1: API_KEY=[masked:API_KEY]" in right.text
    assert (await edit(client, "[masked:API_KEY]", "x", ".env")).status == "error"
    assert (await edit(client, "DEBUG=0", "OTHER=[masked:API_KEY]", ".env")).status == "error"
    assert (await edit(client, "0\n", "1\n", ".env")).status == "ok"
    assert (project / ".env").read_text() == text.replace("=0", "=1")

    (project / "a.txt").write_text("postgres://app:hunter2@db/shop\n")
    assert "not in" in (await edit(client, "hunt", "")).text
    assert "would uncover" in (await edit(client, "://", " ")).text
    assert (await edit(client, "postgres", "postgresql")).status == "ok"


async def test_edits_that_are_sent_together_all_hold(client, project):
    (project / "a.txt").write_text("".join(f"<{n}>\n" for n in range(8)))
    await asyncio.gather(*(edit(client, f"<{n}>", f"[{n}]") for n in range(8)))
    assert (project / "a.txt").read_text() == "".join(f"[{n}]\n" for n in range(8))


async def test_write_refuses_old(client, project):
    reply = await client.call("files", action="write", path="a.txt", old="a", content="b")
    assert "does not use `old`" in reply.text and not (project / "a.txt").exists()


async def test_reading_starts_at_a_line(client, project):
    async def read(line):
        return (await client.call("files", action="read", path="a.txt", line=line)).text

    (project / "a.txt").write_bytes(b"".join(b"%07d\n" % n for n in range(1, 40_001)))
    for line in (1, 2, 16_384, 16_385, 16_386, 40_000):
        assert (await read(line)).startswith(f"{line:07d}")
    assert "ends at line 40000" in await read(40_001)
    (project / "a.txt").write_bytes(b"\xef\xbb\xbfa\r\n\r\nlast")
    assert await read(3) == "last"
    assert "ends at line 3" in await read(4)
