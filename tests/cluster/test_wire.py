"""The stream between a server and an actor, which needs no Ray."""

import asyncio
import shutil
import subprocess

import pytest

from recoil.cluster.wire import accept, invite


async def test_only_the_key_opens_the_stream_and_then_nothing_listens():
    (host, port, key), accepted = await invite("127.0.0.1")
    stranger = await accept((host, port, bytes(len(key))))
    assert [message async for message in stranger] == []
    assert not accepted.done()

    server = await accept((host, port, key))
    sent = [n * "é" for n in (0, 3_000_000, 1)]
    for message in sent:
        server.send(message)
    arriving = aiter(await accepted)
    assert [await anext(arriving) for _ in sent] == sent
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(host, port)
    server.close()
    assert await anext(arriving, "ended") == "ended"


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
async def test_it_is_encrypted_when_ray_is(tmp_path, monkeypatch):
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=node -keyout key -out cert"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", *request.split(), *names]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    for name, file in {"SERVER_CERT": "cert", "SERVER_KEY": "key", "CA_CERT": "cert"}.items():
        monkeypatch.setenv(f"RAY_TLS_{name}", str(tmp_path / file))
    monkeypatch.setenv("RAY_USE_TLS", "1")
    invitation, accepted = await invite("127.0.0.1")

    with monkeypatch.context() as plain:
        plain.delenv("RAY_USE_TLS")
        await anext(aiter(await accept(invitation)), None)
    assert not accepted.done()
    server = await accept(invitation)
    server.send("private")
    assert await anext(aiter(await accepted)) == "private"
