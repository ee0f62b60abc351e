import json
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recoil.config.documents import Document
from recoil.errors import RecoilError

ENTRY = {"command": "C:\\Zoë's tools\\recoil", "args": ["serve", '"//"'], "env": {"A": "b"}}
JSON_KEYS = ("mcpServers", "recoil")
TOML_KEYS = ("mcp_servers", "recoil")


def document(text, name="mcp.json"):
    return Document(Path(name), text if isinstance(text, bytes) else text.encode())


def only_gained(before, after):
    remaining = iter(after)
    return all(byte in remaining for byte in before)


@pytest.mark.parametrize(
    "text",
    [
        '{"mcpServers":{"a":{"command":"x"}},"n":1.50}',
        '{ "mcpServers": { "a": 1, } }',
        '{\n\t"mcpServers": {\n\t\t"a": {} // about a  \n\t}\n}',
        '\ufeff{\r\n  "mcpServers": {\r\n    "a": [1,], /* , } */\r\n  },\r\n}\r\n',
        '{\n  "mcpServers": {\r\n    // none yet\r\n  }\n}\n',
        '// "mcpServers": {\n{\n "u": "a://b/*c*/", "mcpServers": {\n  "\\u00e9": 1 /* c */\n }}',
        '{"projects": {"/p": {"mcpServers": {"recoil": 1}}},\n"mcp\\u0053ervers": {\n"a": 1\n}}',
    ],
)
def test_adding_and_deleting_a_json_entry_leaves_every_other_byte(text):
    added = document(text).with_value(JSON_KEYS, ENTRY)
    assert added.get(JSON_KEYS) == ENTRY
    assert only_gained(text.encode(), added.content)
    assert added.with_value(JSON_KEYS, None).content == text.encode()


def test_a_new_json_entry_takes_the_indentation_and_line_ends_of_the_file():
    text = '{\r\n\t"a": 1 // one\r\n}\r\n'
    added = document(text).with_value(JSON_KEYS, {"command": "x"})
    assert added.content.decode().split("\r\n") == [
        "{",
        '\t"a": 1, // one',
        '\t"mcpServers": {',
        '\t\t"recoil": {',
        '\t\t\t"command": "x"',
        "\t\t}",
        "\t}",
        "}",
        "",
    ]


@pytest.mark.parametrize("text", ["", " \n", "\ufeff", "{}", "{ }\n", '{"mcpServers": null}'])
def test_an_empty_file_becomes_strict_json(text):
    added = document(text).with_value(JSON_KEYS, ENTRY)
    assert json.loads(added.content) == {"mcpServers": {"recoil": ENTRY}}


GAPS = st.sampled_from(["", " ", "\n", "\r\n\t", '// "x", }\n', "/* // {\n */", "/**/"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text('a/*"\\,}é\n', max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab"), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from(["a", "recoil", "z"]), VALUES), st.data())
def test_any_layout_keeps_its_comments_and_values(servers, data):
    tokens = ["{", '"mcpServers"', ":", "{"]
    for name, value in servers.items():
        tokens += [json.dumps(name), ":", json.dumps([value]), ","]
    if servers and data.draw(st.booleans()):
        tokens.pop()
    text = "".join(data.draw(GAPS) + token for token in [*tokens, "}", "}", ""])
    others = {name: [value] for name, value in servers.items() if name != "recoil"}
    added = document(text).with_value(JSON_KEYS, ENTRY)
    assert added.table(["mcpServers"]) == others | {"recoil": ENTRY}
    removed = added.with_value(JSON_KEYS, None)
    assert removed.table(["mcpServers"]) == others
    if "recoil" not in servers:
        assert only_gained(text.encode(), added.content)
        assert re.sub(r"[\s,]", "", removed.content.decode()) == re.sub(r"[\s,]", "", text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# mine\nmodel = 'o3'   # spaced\n",
        '[mcp_servers.a]\ncommand = "x"\n\n# about tui\n[tui]\nx = 1\n',
        '\ufeff[mcp_servers."a.b"]\r\nx = 1\r\n[tui]\r\n[mcp_servers."a.b".env]\r\nA = "1"\r\n',
        'mcp_servers.a.command = "x"\n',
        '[mcp_servers]\na = { command = "x" }\n',
    ],
)
def test_adding_and_deleting_a_toml_entry_leaves_every_other_byte(text):
    added = document(text, "config.toml").with_value(TOML_KEYS, ENTRY)
    assert tomllib.loads(added.content.decode("utf-8-sig"))["mcp_servers"]["recoil"] == ENTRY
    assert added.content.startswith(text.encode())
    assert added.with_value(TOML_KEYS, None).content == text.encode()


def test_an_inline_table_of_servers_takes_an_inline_entry():
    before = document('mcp_servers = { a = { command = "x" } } # all\n', "config.toml")
    added = before.with_value(TOML_KEYS, ENTRY)
    assert added.table(["mcp_servers"]) == {"a": {"command": "x"}, "recoil": ENTRY}
    assert added.with_value(TOML_KEYS, None).table([]) == before.table([])


def test_deleting_a_toml_entry_keeps_the_comment_above_the_next_table():
    added = document("a = 1\n", "config.toml").with_value(TOML_KEYS, ENTRY)
    later = "\n# my profile\n[profiles.fast]\nmodel = 'x'\n"
    edited = document(added.content + later.encode(), "config.toml")
    assert edited.with_value(TOML_KEYS, None).content.decode() == "a = 1\n" + later


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ('{\n/* a\n*/ "a": }', "mcp.json", "line 3"),
        ('{"a": 1} /* open', "mcp.json", "not valid JSON"),
        ("{,}", "mcp.json", "not valid JSON"),
        ("[]", "mcp.json", "JSON object"),
        ('{"mcpServers": []}', "mcp.json", "'mcpServers' is not a table"),
        pytest.param("[" * 100_000, "mcp.json", "nested too deeply", id="deep"),
        pytest.param('"\\' * 200_000 + "/*" * 200_000, "mcp.json", "not valid JSON", id="open"),
        ("{}".encode("utf-16"), "mcp.json", "not UTF-8"),
        ("[a\n", "config.toml", "not valid TOML"),
    ],
)
def test_what_cannot_be_parsed_is_refused_with_its_cause(content, name, cause):
    with pytest.raises(RecoilError, match=cause):
        document(content, name).with_value(JSON_KEYS, ENTRY)


def test_an_edit_that_would_not_read_back_is_refused():
    twice = document('{"mcpServers": {"recoil": 1, "recoil": 2}}')
    with pytest.raises(RecoilError, match="by hand"):
        twice.with_value(JSON_KEYS, None)
