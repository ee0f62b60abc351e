"""Reading the `mcpServers` file."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recoil.masking import Masker
from recoil.upstream.definitions import parse

FILE = Path("servers.json")


def define(entry):
    return parse(FILE, json.dumps({"mcpServers": {"one": entry}}).encode()).get("one")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, key):
    document = {key: {"café": {"command": "/my tools/é", "args": ["--port", 80]}}}
    text = json.dumps(document, indent=2, ensure_ascii=False).replace("\n", "\r\n\r\n")
    assert parse(FILE, text.encode(encoding))["café"].argv == ("/my tools/é", "--port", "80")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("env:WORD", "sesame"),
        ("Bearer env:WORD", "Bearer sesame"),
        ("a ${WORD} ${env:WORD}", "a sesame sesame"),
        ("${NO_SUCH_VARIABLE:-spare}", "spare"),
        ("$WORD and env:WORD", "$WORD and env:WORD"),
    ],
)
def test_references_take_the_servers_variables(monkeypatch, written, meant):
    monkeypatch.setenv("WORD", "sesame")
    assert define({"url": "http://localhost/", "headers": {"A": written}}).headers == {"A": meant}


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("git", "not a JSON object"),
        ({}, 'neither a "command" nor a "url"'),
        ({"command": "a", "args": "b c"}, '"args" is not a list'),
        ({"command": "a", "env": {"A": []}}, '"env" holds something other than text'),
        ({"command": "a", "timeoutSeconds": "soon"}, "timeoutSeconds"),
        ({"type": "sse", "url": "http://localhost/"}, 'only "stdio" and "http"'),
        ({"url": "localhost:80"}, "not an http:// or https:// address"),
        ({"url": "http://localhost/", "headers": {"A": "b\r\nC: d"}}, "no header can"),
    ],
)
def test_a_bad_entry_names_its_mistake(entry, problem):
    assert problem in define(entry).problem


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("/opt/bin/recoil serve", False),
        ("python -m recoil serve --toolset py3repl", False),
        ("uvx recoil-mcp@1.0 serve", False),
        ("uvx --from recoil-mcp recoil serve", False),
        ("npx -y code-executor-mcp", False),
        ("mcp-server-git --repository /work/recoil", True),
    ],
)
def test_recoil_is_never_its_own_upstream(line, kept):
    command, *args = line.split()
    assert bool(define({"command": command, "args": args})) is kept


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "a", "args": ["--api-key", "k-5e81c07b"]},
        {"command": "a", "args": ["--token=k-5e81c07b"]},
        {"command": "a", "args": ["postgres://me:k-5e81c07b@localhost/db"]},
        {"url": "http://localhost/?api_key=k-5e81c07b"},
        {"url": "http://localhost/", "headers": {"Authorization": "Bearer k-5e81c07b"}},
    ],
)
def test_a_credential_is_known_wherever_the_entry_has_it(entry):
    masker = Masker()
    for name, value in define(entry).named_values():
        masker.learn({name: value})
    assert masker.mask_known("k-5e81c07b").startswith("[masked:")


KEYS = st.sampled_from(
    ["command", "args", "env", "cwd", "url", "headers", "type", "timeoutSeconds"]
)
VALUES = st.recursive(
    st.none() | st.floats() | st.text(max_size=8) | st.sampled_from(["http://[", "env:", "${"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(KEYS, VALUES))
def test_any_entry_is_a_server_or_a_problem(entry):
    definition = define(entry)
    assert [bool(definition.argv), bool(definition.url), bool(definition.problem)].count(True) == 1
    assert ("url", definition.url) in definition.named_values()
