import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from recoil.audit import AuditLog
from recoil.errors import RecoilError
from recoil.masking import Masker


def entries(folder):
    files = sorted(folder.glob("audit-*.log"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


@pytest.fixture
def clock(monkeypatch):
    def set_to(text):
        moment = datetime.fromisoformat(text).replace(tzinfo=UTC)
        monkeypatch.setattr(time, "time_ns", lambda: int(moment.timestamp()) * 10**9)

    return set_to


def test_an_entry_describes_the_call_and_holds_only_a_hash_of_its_code(tmp_path):
    folder = tmp_path / "audit"
    AuditLog(folder, Masker()).record(
        "tool_call", "crashed", tool="python", session="a", duration=0.25, code="1 + 1", owner=None
    )
    [entry] = entries(folder)
    [file] = folder.iterdir()
    written = datetime.fromisoformat(entry.pop("timestamp"))
    assert written.tzinfo == UTC
    assert file.name == f"audit-{written.date()}.log"
    assert (file.stat().st_mode | folder.stat().st_mode) & 0o077 == 0
    assert len(entry.pop("correlationId")) == 32
    assert entry == {
        "version": 1,
        "eventType": "tool_call",
        "status": "failure",
        "outcome": "crashed",
        "tool": "python",
        "session": "a",
        "durationMs": 250,
        "codeHash": hashlib.sha256(b"1 + 1").hexdigest(),
    }


def test_any_text_stays_inside_one_short_line_without_secrets(tmp_path):
    masker = Masker()
    masker.learn({"KEY": "made-up-secret-1"})
    awkward = '"}\n{"status":"success"}\u2028\x1b\ud800'
    AuditLog(tmp_path, masker).record(
        "tool_call",
        "rejected",
        tool="x" * 490 + "made-up-secret-1" * 10_000,
        session=awkward,
        code=awkward,
        timestamp="forged",
        details={"names": ["made-up-secret-1"]},
    )
    [entry] = entries(tmp_path)
    assert (entry["session"], entry["tool"]) == (awkward, "x" * 490 + "[masked:KE")
    assert entry["timestamp"] != "forged"
    assert entry["details"] == {"names": ["[masked:KEY]"]}


def test_several_processes_lose_and_mix_no_line(tmp_path):
    program = (
        "import pathlib, sys\n"
        "from recoil.audit import AuditLog; from recoil.masking import Masker\n"
        "log = AuditLog(pathlib.Path(sys.argv[1]), Masker(), 30); print(flush=True); input()\n"
        "for n in range(500): log.record('tool_call', 'ok', session=sys.argv[2] * 400, cell=n)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, "-c", program, tmp_path, name], **pipes) for name in "abc"
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        os.write(writer.stdin.fileno(), b"\n")
    for writer in writers:
        writer.communicate()
    found = sorted((entry["session"][0], entry["cell"]) for entry in entries(tmp_path))
    assert found == [(name, number) for name in "abc" for number in range(500)]


def test_midnight_starts_a_file_and_deletes_only_expired_logs(tmp_path, clock):
    log = AuditLog(tmp_path, Masker(), retention_days=2)
    others = ["audit-2099-99-99.log", "notes.log"]
    for name in ["audit-2099-01-07.log", "audit-2099-01-08.log", *others]:
        (tmp_path / name).touch()
    for moment in ("2099-01-09T23:59:59", "2099-01-10T00:00:00"):
        clock(moment)
        log.record("tool_call", "ok")
    kept = [f"audit-2099-01-{day}.log" for day in ("08", "09", "10")]
    assert sorted(path.name for path in tmp_path.iterdir()) == kept + others


def test_a_command_deletes_no_old_log(user):
    user.paths.audit.mkdir()
    old = user.paths.audit / f"audit-{datetime.now(UTC).date() - timedelta(100)}.log"
    old.touch()
    user.run("allow", "net", "a.org")
    assert old.exists()
    assert [(e["eventType"], e["value"]) for e in entries(user.paths.audit)] == [("grant", "a.org")]


def test_a_log_that_was_deleted_is_started_again(tmp_path):
    log = AuditLog(tmp_path / "audit", Masker())
    log.record("startup", "success")
    shutil.rmtree(tmp_path / "audit")
    log.record("shutdown", "success")
    assert [entry["eventType"] for entry in entries(tmp_path / "audit")] == ["shutdown"]


def test_a_second_destination_gets_every_entry(tmp_path):
    log = AuditLog(tmp_path, Masker())
    log.add_destination(tmp_path / "new" / "one.jsonl", daily=False)
    log.record("tool_call", "timeout")
    assert [json.loads((tmp_path / "new" / "one.jsonl").read_text())] == entries(tmp_path)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("target")])
def test_a_log_that_cannot_be_written_warns_once_and_stops_nothing(tmp_path, caplog, make):
    make(tmp_path / "odd")
    log = AuditLog(tmp_path, Masker())
    log.add_destination(tmp_path / "odd", daily=False)
    log.record("tool_call", "ok")
    log.record("tool_call", "ok")
    assert len(entries(tmp_path)) == 2
    assert len(caplog.records) == 1
    assert not (tmp_path / "target").exists()


@pytest.fixture
def history(user, clock):
    log = AuditLog(user.paths.audit, Masker())
    clock("2020-01-01T10:00")
    log.record("tool_call", "ok", tool="python", session="a", correlation_id="1")
    clock("2020-01-02T10:00")
    log.record("tool_call", "crashed", tool="python", session="b", correlation_id="2", owner="team")
    clock("2020-01-02T12:00")
    log.record("upstream_call", "rejected", upstreamTool="git.log", correlation_id="3")
    clock("2099-01-01T00:00")
    log.record("shutdown", "success", correlation_id="4", reason="a\x1b[2J\nb")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "1234"),
        ("--status failure --status rejected", "23"),
        ("--status crashed", "2"),
        ("--tool python --session a", "1"),
        ("--tool git.*", "3"),
        ("--event shutdown", "4"),
        ("--owner team", "2"),
        ("--correlation-id 3", "3"),
        ("--since 2020-01-02 --until 2020-01-02T13:00+02:00", "2"),
        ("--since 2h", "4"),
        ("--event *_call -n 2", "23"),
        ("--session absent", ""),
    ],
)
def test_the_command_filters(user, history, arguments, expected):
    lines = user.run("audit", *arguments.split()).stdout.splitlines()
    assert "".join(json.loads(line)["correlationId"] for line in lines) == expected


def test_the_table_has_one_line_an_entry_and_damage_is_counted(user, history):
    with (user.paths.audit / "audit-2020-01-01.log").open("ab") as file:
        file.write(b'{"timest\n\xff\n[]\n\n')
    result = user.run("audit", "--table")
    assert len(result.stdout.splitlines()) == 4
    assert r"reason=a\x1b[2J\nb" in result.stdout
    assert "damaged: 3" in result.stderr


def test_the_command_explains_a_time_that_it_cannot_read(user):
    with pytest.raises(RecoilError, match="such as 30m"):
        user.run("audit", "--since", "01/02/2026")
