"""Finding tools: pages, the cache on disk, and changes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.client import until

from recoil.upstream.arguments import checked
from recoil.upstream.failures import CallError
from recoil.upstream.ranking import rank
from recoil.upstream.tools import catalogue

THOUSAND = [{"name": f"report_{n}", "description": f"Show report {n}."} for n in range(1000)]


async def test_without_servers_the_module_says_how_to_add_them(start):
    cell = await start(mcp_config=None)
    assert "--mcp-config" in await cell("mcp_tools.search('anything')")
    assert "--mcp-config" in await cell("failure(lambda: mcp_tools.git.git_log())")


async def test_mistaken_names_get_suggestions(cell):
    assert "The servers are: lab" in await cell("failure(lambda: mcp_tools.lap)")
    assert "Did you mean echo?" in await cell("failure(mcp_tools.lab.ecoh)")
    assert "Bad value for limit" in await cell("failure(mcp_tools.search, 'echo', -1)")


async def test_a_thousand_tools_are_all_found_and_shown_a_page_at_a_time(cell, lab):
    lab.offer(*THOUSAND, {"name": "rotateKeys", "description": "Replace signing certificates."})
    assert await cell("len(dir(mcp_tools.lab))") == "1011"
    for query in ("rotating a key", "certificate", "cert"):
        assert (await cell(f"mcp_tools.search({query!r})")).startswith(
            "lab.rotateKeys()  # Replace"
        )
    assert await cell("mcp_tools.search('report 731', 1)") == "lab.report_731()  # Show report 731."
    page = (await cell("mcp_tools.list_tools('lab', offset=900)")).splitlines()
    assert page[50:] == ["# 61 more: mcp_tools.list_tools('lab', offset=950)"]


async def test_the_cache_answers_without_a_start_until_the_server_says_otherwise(start, lab):
    lab.offer({"name": "old"})
    await (await start())("mcp_tools.search('old')")
    lab.offer({"name": "new"})
    cell = await start()
    assert await cell("mcp_tools.search('old')") == "lab.old()"
    assert lab.count("start") == 1
    assert await cell("mcp_tools.lab.new()") == "{}"
    assert await (await start())("mcp_tools.search('old new')") == "lab.new()"
    assert lab.count("start") == 2


@pytest.mark.slow
async def test_a_changed_entry_a_changed_program_and_a_damaged_cache_are_misses(start, lab, home):
    program = lab.folder / "program"
    program.write_text("1")
    await (await start({"lab": lab.entry(str(program))}))("dir(mcp_tools.lab)")
    changed = {"lab": lab.entry(str(program), env={"LEVEL": 2})}
    await (await start(changed))("dir(mcp_tools.lab)")
    program.write_text("22")
    await (await start(changed))("dir(mcp_tools.lab)")
    for file in (home / "recoil" / "cache" / "tools").iterdir():
        file.write_text('{"version": 1')
    assert "echo" in await (await start(changed))("dir(mcp_tools.lab)")
    assert lab.count("start") == 4


async def test_an_announced_change_reaches_search_and_the_cache(cell, lab):
    await cell("mcp_tools.lab.echo()")
    lab.offer({"name": "sprout"})
    assert await cell("mcp_tools.lab.announce(); mcp_tools.search('sprout')") == "lab.sprout()"
    lab.offer({"name": "blossom"})
    await cell("mcp_tools.lab.announce()")
    (file,) = cell.runtime._core.configuration.paths.cache.glob("tools/*.json")
    await until(lambda: "blossom" in file.read_text())


async def test_an_unannounced_change_does_not_refuse_a_good_call(cell, lab):
    lab.offer({"name": "old", "inputSchema": {"type": "object", "required": ["a"]}})
    await cell("mcp_tools.lab.old(a=1)")
    lab.offer({"name": "old"})
    assert await cell("mcp_tools.lab.old()") == "{}"


KEYWORDS = "type properties items required anyOf allOf enum const $ref default description pattern"
WORDS = st.sampled_from([*KEYWORDS.split(), "#", "#/properties/type", "array", "object", "(", ""])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)
OBJECTS = st.dictionaries(WORDS, JSON, max_size=3)


@settings(max_examples=80)
@given(OBJECTS, OBJECTS, OBJECTS)
def test_any_schema_can_be_shown_searched_and_checked_against(schema, properties, arguments):
    schema = {**schema, "properties": properties}
    listed = [{"name": "odd", "inputSchema": schema, "outputSchema": schema}]
    tool = catalogue("lab", listed)["odd"]
    assert tool.line.startswith("lab.odd(")
    assert ("Parameters" in tool.help()) == bool(properties)
    assert rank([tool], "odd") == [tool]
    try:
        assert checked(tool, [], arguments) == arguments
    except CallError as error:
        assert tool.signature in str(error)
