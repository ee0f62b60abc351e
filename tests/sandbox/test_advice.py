import json
import shlex
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recoil.kernel.cell import tracebacks
from recoil.render.notices import word

SETTINGS = {"read": "allow_read", "write": "allow_write", "net": "network", "env": "pass_env"}


RUN = """
import json, runpy, traceback
from recoil.kernel.cell import tracebacks
for number in range({count}):
    try:
        runpy.run_path(f"cell{{number}}.py")
    except Exception as error:
        print(json.dumps([traceback.format_exc(), tracebacks.describe(error)["details"]]))
"""


async def advice_for(sandbox, place, programs):
    """For each failing program. It is the same whether the error comes as data or from a child."""
    for number, code in enumerate(programs):
        (place.project / f"cell{number}.py").write_text(code)
    access, found = place.access(), {}
    lines = (await place.run(sandbox, RUN.format(count=len(programs)), access)).splitlines()
    for code, (printed, raised) in zip(programs, map(json.loads, lines), strict=True):
        advice = access.diagnose("", code=code, raised=raised)
        assert advice == access.diagnose(printed, code=code)
        found[code] = advice and word(advice)
    return found


def advised(advice):
    recoil, allow, kind, value, *project = shlex.split(advice.partition("to run: ")[2])
    assert (recoil, allow, project[0]) == ("recoil", "allow", "--project")
    return kind, value


@pytest.mark.parametrize("mode", ["bwrap", "landlock"])
async def test_following_the_advice_cures_the_error(mode, sandbox_for, place, monkeypatch):
    sandbox = await sandbox_for(mode)
    monkeypatch.setenv("REGION", "north")
    folder = place.home / "Zoë's data"
    folder.mkdir()
    (file := folder / "a b.csv").write_text("x")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        cures = {
            ("read", str(file)): [
                f"open({str(file)!r}).read()",
                'open("../home/Zoë\'s data/a b.csv")',
                f"open('copy', 'w').write(open({str(file)!r}).read())",
            ],
            ("read", str(folder)): [f"import os; os.listdir({str(folder)!r})"],
            ("write", str(file)): [f"open({str(file)!r}, 'a')"],
            ("write", str(folder)): [
                f"open({str(folder / 'new')!r}, 'w')",
                f"import sqlite3; sqlite3.connect({str(folder / 'a.db')!r})",
                f"import os; os.remove({str(file)!r})",
            ],
            ("net", f"localhost:{address[1]}"): [
                f"import socket\nwith socket.socket() as s:\n s.connect({address})",
                f"import socket; socket.create_connection({address})",
            ],
            ("env", "REGION"): ["import os; os.environ['REGION']"],
        }
        expected = {code: cure for cure, programs in cures.items() for code in programs}
        said = await advice_for(sandbox, place, expected)
        assert {code: advice and advised(advice) for code, advice in said.items()} == expected
        for (kind, value), programs in cures.items():
            assert await place.run(sandbox, "\n".join(programs), **{SETTINGS[kind]: value}) == ""


@pytest.mark.parametrize("mode", ["bwrap", "landlock"])
async def test_the_home_folder_is_never_offered_for_writing(mode, sandbox_for, place):
    (old := place.home / "old").mkdir()
    new = place.home / "new"
    sandbox = await sandbox_for(mode)
    (said,) = (await advice_for(sandbox, place, [f"import os; os.rmdir({str(old)!r})"])).values()
    assert said == f"The sandbox blocked removing or renaming {old}. Ask the user to do it."
    if mode == "landlock":  # Under bubblewrap, code has a home folder of its own.
        making = [f"import os; os.mkdir({str(new)!r})"]
        (said,) = (await advice_for(sandbox, place, making)).values()
        assert f"to create {new} and run: recoil allow write {new} " in said


@pytest.mark.parametrize("mode", ["bwrap", "landlock"])
async def test_ordinary_errors_and_recoils_own_files_get_no_advice(mode, sandbox_for, place):
    sandbox = await sandbox_for(mode)
    place.paths.config.mkdir(parents=True)
    (tokens := place.paths.config / "tokens").touch()
    programs = (
        "open('absent.csv')",
        f"open({str(place.home / 'absent.csv')!r})",
        f"open({str(place.home / 'absent/new.csv')!r}, 'w')",
        f"open({str(tokens)!r})",
        "raise PermissionError('Permission denied')",
        "import os; os.environ['NEVER_SET']",
        "{}['PATH']",
    )
    assert await advice_for(sandbox, place, programs) == dict.fromkeys(programs)


@pytest.mark.parametrize(
    ("text", "host"),
    [
        (
            "ConnectionError: HTTPSConnectionPool(host='api.test', port=443): Max retries exceeded"
            " (Caused by NameResolutionError(\"Failed to resolve 'api.test'\"))",
            "api.test:443",
        ),
        (
            '    urlopen("https://ada:secret@api.test/a")\n'
            "URLError: <urlopen error [Errno -3] Temporary failure in name resolution>",
            "api.test",
        ),
        (
            "ProxyError: 403 Blocked by the Recoil sandbox: recoil allow net cdn.test:443",
            "cdn.test:443",
        ),
        (
            "broken by 'NewConnectionError(\"HTTPConnection(host='127.0.0.1', port=8080): Failed to"
            " establish a new connection: [Errno 13] Permission denied\")': /simple/demo/",
            "localhost:8080",
        ),
        (
            'IO Error: Failed to download extension "a" at URL "http://files.test/a.gz"\n\n'
            "See https://docs.test/a (ERROR Could not establish connection)",
            "files.test",
        ),
        ("curl: (6) Could not resolve host: api.test", "api.test"),
        ("wget: unable to resolve host address 'api.test'", "api.test"),
        ("Error: getaddrinfo EAI_AGAIN api.test", "api.test"),
        ("error: Failed to fetch: `https://api.test/a/`\n  Caused by: dns error", "api.test"),
    ],
)
def test_a_blocked_host_is_named(text, host, place):
    assert advised(word(place.access().diagnose(text))) == ("net", host)
    assert place.access(sandbox="off").diagnose(text) is None


def test_a_host_held_in_a_variable_is_found_in_the_frames():
    with socket.socket() as closed, pytest.raises(OSError) as failure:
        closed.bind(("127.0.0.1", 0))
        address = closed.getsockname()
        socket.create_connection(address)
    assert tracebacks.describe(failure.value)["details"]["address"] == list(address)


def test_an_exception_is_read_by_its_fields_whatever_its_words(place):
    (file := place.home / "a.csv").touch()
    raised = {"errors": [["Keine Berechtigung", 13, [str(file)]]], "frames": [], "address": None}
    assert place.access().diagnose("", raised=raised).fields["value"] == str(file)
    raised = {
        "errors": [["Netz nicht erreichbar", 101, []]],
        "frames": [],
        "address": ["a.test", 1],
    }
    assert place.access().diagnose("", raised=raised).fields["value"] == "a.test:1"
    for forged in (3, {"errors": [3, [1, 2, 3]], "frames": [None], "address": ["", -1]}):
        assert place.access().diagnose("", raised=forged) is None


PIECES = ["Permission denied: ", "name resolution", "'", '"', "\\", "/", "\0", "\n", "    ", ":"]
PIECES += ["host='", "', port=99999", "http://", "a", "x" * 300, "..", "\ud800", "subprocess"]


def test_any_text_gives_one_line_or_none(place):
    access = place.access()

    @settings(max_examples=200)
    @given(st.lists(st.sampled_from(PIECES)))
    def check(pieces):
        advice = access.diagnose("".join(pieces))
        assert advice is None or word(advice).isprintable()

    check()
