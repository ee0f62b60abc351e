import base64
import io
import os
import re
import threading
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from recoil.errors import RecoilError
from recoil.masking import Masker
from recoil.workspace.files import Files
from recoil.workspace.reading import read_page

SECRET = "s3cr3t-0f-the-pr0ject"


async def pages(folder, action, name=""):
    offset = 0
    while offset is not None:
        reply = await folder.files(action, name, offset=offset)
        assert reply.status == "ok"
        assert len(reply.text) <= 10_000
        text, _, notice = reply.text.partition("[recoil] ")
        offset = int(re.search(r"offset=(\d+)", notice)[1]) if notice else None
        yield text


async def test_what_is_written_and_appended_reads_back_exactly(folder):
    await folder.files("write", "new/notes é.txt", content="one\r\n\x1b[1mtwo\n")
    await folder.files("append", "new/notes é.txt", content="雪")
    assert (folder.path / "new/notes é.txt").read_bytes() == "one\r\n\x1b[1mtwo\n雪".encode()
    assert (await folder.files("read", "new/notes é.txt")).text == "one\r\n\x1b[1mtwo\n雪"


async def test_an_edit_keeps_the_byte_order_mark_line_ends_and_permissions(folder):
    folder.fill({"a.csv": "\ufeffa\r\nb\r\n"})
    (folder.path / "a.csv").chmod(0o750)
    assert (await folder.files("read", "a.csv")).text == "a\r\nb\r\n"
    assert "CRLF" in (await folder.files("write", "a.csv", content="a\nc\n")).text
    await folder.files("append", "a.csv", content="d\n")
    assert (folder.path / "a.csv").read_bytes() == "\ufeffa\r\nc\r\nd\r\n".encode()
    assert (folder.path / "a.csv").stat().st_mode & 0o777 == 0o750


async def test_pages_join_up_to_the_file(folder):
    text = "".join(f"line {n} 雪\n" for n in range(4000))
    folder.fill({"big.txt": text})
    assert "".join([page async for page in pages(folder, "read", "big.txt")]) == text


async def test_a_long_listing_comes_in_pages_with_folders_first(folder):
    names = [f"file-{n:04}.txt" for n in range(900)]
    folder.fill({"z/inner": "", **dict.fromkeys(names, "abc")})
    lines = [line async for page in pages(folder, "list") for line in page.splitlines()]
    assert lines == ["z/", *(f"{name}  (3 bytes)" for name in names)]


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
async def test_an_image_comes_back_as_an_image_whatever_its_name(folder, kind):
    Image.new("RGB", (4, 4)).save(data := io.BytesIO(), kind)
    folder.fill({"picture": data.getvalue()})
    (image,) = (await folder.files("read", "picture")).images
    assert (image.mime_type, base64.b64decode(image.data)) == (f"image/{kind}", data.getvalue())


async def test_an_image_that_a_model_would_refuse_is_not_sent(folder):
    Image.new("1", (1, 9000)).save(folder.path / "long.png")
    Image.effect_noise((2100, 2100), 200).save(folder.path / "heavy.png", compress_level=0)
    for name in ("long.png", "heavy.png"):
        reply = await folder.files("read", name)
        assert (reply.code, reply.images) == ("LIMIT_ERROR", [])


async def test_what_is_not_utf8_is_named(folder):
    folder.fill({"wide.txt": "abc".encode("utf-16"), "latin.txt": b"caf\xe9"})
    assert "UTF-16" in (await folder.files("read", "wide.txt")).text
    assert (await folder.files("append", "wide.txt", content="d")).code == "FILE_ERROR"
    assert (folder.path / "wide.txt").read_text("utf-16") == "abc"
    assert "not UTF-8" in (await folder.files("read", "latin.txt")).text


@pytest.mark.parametrize("action", ["read", "write", "append", "list"])
async def test_no_path_leads_out_of_the_allowed_folders(folder, tmp_path, action):
    (tmp_path / "private.txt").write_text("private")
    (folder.path / "file").symlink_to(tmp_path / "private.txt")
    (folder.path / "folder").symlink_to(tmp_path)
    (folder.path / "dangling").symlink_to(tmp_path / "new")
    (folder.path / "loop").symlink_to("loop")
    climb = os.path.relpath(tmp_path / "private.txt", folder.path)
    for name in ("file", "folder", "folder/new/a", "dangling", "loop", "loop/../file", climb, "\0"):
        assert (await folder.files(action, name, content="x")).code == "FILE_ERROR", name
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("private.txt", "private")]


async def test_a_symlink_that_stays_inside_is_followed_and_kept(folder):
    folder.fill({"real/a.txt": "old"})
    (folder.path / "link").symlink_to("real/a.txt")
    await folder.files("write", "link", content="new")
    assert (folder.path / "link").is_symlink()
    assert (folder.path / "real/a.txt").read_text() == "new"


@pytest.mark.slow
async def test_a_folder_swapped_for_a_symlink_after_the_check_leads_nowhere(
    runtime, project, tmp_path
):
    outside, inside, parked, link = tmp_path / "out", project / "in", project / "p", project / "l"
    for place in (outside, inside):
        place.mkdir()
        (place / "a").write_text(place.name)
    link.symlink_to(outside)
    done = threading.Event()

    def swap():
        while not done.is_set():
            for old, new in ((inside, parked), (link, inside), (inside, link), (parked, inside)):
                old.rename(new)

    swapper, seen = threading.Thread(target=swap), set()
    swapper.start()
    try:
        # Recording a write takes many more turns from the busy thread, so fewer are recorded.
        for files in [Files(runtime._core.access, runtime._core.masker)] * 3000 + [
            runtime._core.workspace.files
        ] * 100:
            try:
                files.append("in/a", "!", create=False)
                seen.add(files.read("in/a", limit=2).text)
            except RecoilError:
                pass
    finally:
        done.set()
        swapper.join()
    assert "ou" not in seen
    assert (outside / "a").read_text() == "out"


@pytest.mark.parametrize("action", ["read", "write", "append", "list"])
async def test_a_named_pipe_is_refused_without_waiting(folder, action):
    os.mkfifo(folder.path / "pipe")
    assert (await folder.files(action, "pipe", content="x")).code == "FILE_ERROR"
    assert (folder.path / "pipe").is_fifo()


async def test_bad_requests_name_their_cause(folder):
    folder.fill({"a.txt": "abc"})
    for action, name, arguments, cause in [
        ("read", "none.txt", {}, "No such file"),
        ("read", "", {}, "It is a folder"),
        ("read", "a.txt", {"offset": 4}, "has 3 bytes"),
        ("list", "a.txt", {}, "Not a directory"),
        ("write", "a.txt", {}, "needs `content`"),
        ("write", "fresh/", {"content": "x"}, "It is a folder"),
        ("write", ".git/hooks/pre-commit", {"content": "x"}, "read-only"),
        ("append", ".git/config", {"content": "x"}, "read-only"),
    ]:
        reply = await folder.files(action, name, **arguments)
        assert (reply.status, cause in reply.text) == ("error", True), reply.text
    assert [path.name for path in folder.path.iterdir()] == ["a.txt"]


async def test_secrets_are_masked_and_markers_are_not_written_back(folder):
    content = f"API_TOKEN={SECRET}\n"
    folder.fill({".env": content})
    masked = (await folder.files("read", ".env")).text
    assert masked == "API_TOKEN=[masked:API_TOKEN]\n"
    for action in ("write", "append"):
        assert (await folder.files(action, ".env", content=masked)).code == "FILE_ERROR"
    assert (folder.path / ".env").read_text() == content


async def test_the_projects_secrets_are_masked_in_any_file_from_the_first_call(runtime, project):
    (project / ".env").write_text(f"API_TOKEN={SECRET}\n")
    (project / "log.txt").write_text(f"sent {SECRET}")
    assert (
        runtime._core.workspace.files.read("log.txt", limit=100).text == "sent [masked:API_TOKEN]"
    )


async def test_a_read_only_folder_is_read_and_recoils_own_is_not(
    in_process, project, tmp_path, home
):
    (tmp_path / "data").mkdir()
    path = tmp_path / "data" / "a.txt"
    path.write_text("kept")
    async with in_process(project, allow_read=[path.parent], allow_write=[home]) as client:
        assert (await client.call("files", action="read", path=str(path))).text == "kept"
        for target in (path, home / "recoil/config/recoil.toml"):
            reply = await client.call("files", action="write", path=str(target), content="")
            assert reply.code == "FILE_ERROR"


@given(
    parts=st.lists(st.sampled_from([SECRET, SECRET[:9], "é", "雪", "\r\n", " ", "db://u:pw1@h"])),
    limit=st.integers(60, 90),
)
def test_pages_never_split_a_character_or_a_secret(tmp_path_factory, parts, limit):
    masker = Masker()
    masker.learn({"A_RATHER_LONG_TOKEN": SECRET})
    path = tmp_path_factory.getbasetemp() / "paged.txt"
    path.write_bytes("".join(parts).encode())
    text, offset = "", 0
    with path.open("rb") as file:
        while offset is not None:
            page = read_page(file, "paged.txt", offset, limit, masker)
            assert len(page.text) <= limit
            text, offset = text + page.text, page.next_offset
        for offset in range(0, page.size, 5):
            assert SECRET[-8:] not in read_page(file, "paged.txt", offset, limit, masker).text
    assert text == masker.mask("".join(parts))


def test_where_a_page_ends_does_not_tell_a_good_guess_at_a_secret_from_a_bad_one(tmp_path):
    masker = Masker()
    masker.learn({"API_TOKEN": SECRET})
    with (tmp_path / "guess").open("w+b") as file:
        file.write(SECRET[:5].encode() + b"......")
        file.flush()
        assert read_page(file, "guess", 0, 5, masker).text == SECRET[:5]


def test_a_page_of_a_huge_file_takes_little_memory(tmp_path):
    with (tmp_path / "huge").open("w+b") as file:
        file.write(b"x" * 10_000)
        file.seek(2**33)
        file.write(b"the end")
        file.flush()
        tracemalloc.start()
        page = read_page(file, "huge", 2**33, 1000, Masker())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (page.text, peak < 2**21) == ("the end", True)
