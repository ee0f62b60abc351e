"""What a request must pass before it reaches MCP."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from support.hosted import hosting, tool_call

from recoil.config.network import parse_origin

ROUTES = ("/mcp", "/health", "/ready", "/metrics", "/other")
LIST = tool_call("session", action="list")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--allow-host", "*.team.example", "--allow-host", "proxy.example:8443"]
    flags += ["--allow-origin", "https://App.example:443/", "--max-request-bytes", 2000]
    # Not one of the addresses for which the SDK would check anything by itself.
    with hosting(tmp_path_factory.mktemp("server"), *flags, bind="127.0.0.2") as opened:
        yield opened


@pytest.mark.parametrize("route", ["/mcp", "/metrics"])
async def test_only_a_valid_bearer_token_gets_in(server, route):
    good = server.tokens["ada"]
    stored = server.store.read()[0].sha256
    for value in ("", "Bearer", f"Bearer {good}x", f"Basic {good}", good, f"Bearer {stored}"):
        response = await server.get(f"{route}?access_token={good}", Authorization=value)
        assert response.status_code == 401
        assert response.headers["www-authenticate"].startswith("Bearer")
    assert (await server.get("/metrics", Authorization=f"bearer  {good}")).status_code == 200


async def test_a_refusal_is_audited_without_the_token(server):
    await server.get("/mcp", Authorization="Bearer recoil_mistyped")
    [log] = (server.store.file.parents[1] / "audit").glob("*.log")
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    assert ("auth", "rejected") in [(entry["eventType"], entry["status"]) for entry in entries]
    assert "mistyped" not in log.read_text()


async def test_health_and_readiness_need_no_token(server):
    for route in ("/health", "/ready"):
        assert (await server.get(route)).json() == {"status": "ok"}


@pytest.mark.parametrize("route", ROUTES)
async def test_every_route_checks_host_and_origin(server, route):
    hosts = (
        "evil.example",
        "localhost.evil.example",
        "team.example",
        "proxy.example",
        "a@localhost",
    )
    for host in hosts:
        assert (await server.get(route, "ada", Host=host)).status_code == 421
    for origin in (
        "http://evil.example",
        "null",
        "http://app.example",
        "http://localhost@evil.example",
    ):
        assert (await server.get(route, "ada", Origin=origin)).status_code == 403


async def test_own_and_listed_hosts_and_origins_are_accepted(server):
    for host in ("localhost:1", "[::1]:80", "Recoil.team.example", "proxy.example:8443"):
        response = await server.get("/health", Host=host, Origin=f"https://{host}")
        assert response.status_code == 200


async def test_a_listed_origin_passes_a_browsers_preflight(server):
    headers = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    async with server.http() as http:
        response = await http.options("/mcp", headers=headers)
    assert response.headers["access-control-allow-origin"] == "https://app.example"


@given(st.from_regex(r"(https?|x|)(://|:)[a-cA.*@/:\[\]01 ]{0,8}", fullmatch=True))
def test_an_origin_is_refused_or_has_one_spelling(text):
    try:
        origin = parse_origin(text)
    except ValueError:
        return
    assert parse_origin(str(origin)) == origin
    assert not set("@/* ") & set(str(origin.host))


async def test_a_large_body_is_refused_whether_or_not_it_declares_its_length(server):
    async def chunks():
        for _ in range(3):
            yield b" " * 1000

    for content in (b" " * 2001, chunks()):
        response = await server.post("ada", {"headers": LIST["headers"], "content": content})
        assert response.status_code == 413
        assert "max_request_bytes" in response.json()["error"]["message"]
    assert (await server.post("ada", LIST)).status_code == 200


@pytest.mark.parametrize("content", [b"", b"{", b"\xff", b"[" * 1500])
async def test_a_malformed_body_is_a_bad_request(server, content):
    for headers in (LIST["headers"], {}):
        headers = {**headers, "Content-Type": "application/json"}
        assert (
            await server.post("ada", {"headers": headers, "content": content})
        ).status_code == 400


async def test_metrics_count_calls_and_name_no_owner_or_session(server):
    server.add("scraper", metrics_only=True)
    await server.post("ada", tool_call("session", action="create", name="payroll"))
    await server.post("ada", tool_call("invented"))
    text = (await server.get("/metrics", "scraper")).text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["recoil_sessions",] == samples["recoil_owners",] == 1
    assert samples["recoil_tool_calls_total", "error", "unknown"] == 1
    assert not [word for word in ("ada", "payroll", "invented") if word in text]
    assert (await server.post("scraper", LIST)).status_code == 403


async def test_a_damaged_token_store_lets_nobody_in_and_ends_no_session(server):
    await server.post("ada", tool_call("session", action="create", name="kept"))
    content = server.store.file.read_text()
    server.store.file.write_text("{")
    assert (await server.post("ada", LIST)).status_code == 503
    assert (await server.get("/ready")).status_code == 503
    server.store.file.write_text(content)
    assert "kept" in (await server.post("ada", LIST)).text


async def test_one_token_past_its_rate_does_not_hold_up_another(tmp_path):
    with hosting(tmp_path, "--max-requests-per-second", 1) as server:
        server.add("scraper", metrics_only=True)
        async with server.http("ada") as http:
            responses = await asyncio.gather(*(http.post("/mcp", **LIST) for _ in range(40)))
        assert {response.status_code for response in responses} == {200, 429}
        assert all(each.headers["retry-after"] for each in responses if each.status_code == 429)
        assert (await server.get("/metrics", "scraper")).status_code == 200


async def test_headers_that_do_not_end_are_refused(server):
    host, port = server.address.removeprefix("http://").split(":")
    reader, writer = await asyncio.open_connection(host, port)
    writer.write(b"GET /health HTTP/1.1\r\nCookie: " + b"x" * 65_536)
    assert b"headers are larger" in await reader.read()
    writer.close()
