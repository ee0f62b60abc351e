"""`recoil ui`: serve the live page."""

import socket
import threading
import time
import webbrowser
from contextlib import suppress
from pathlib import Path

import click
import uvicorn

from recoil.base.paths import Paths, private_folder
from recoil.config.location import project_folder
from recoil.errors import ErrorCode, RecoilError
from recoil.web.access import HOST, REUSE_SECONDS, Address, Ticket
from recoil.web.app import create_app


@click.command("ui")
@click.option("--project", metavar="DIR", help="Show only this project. [default: all of them]")
@click.option("--port", type=click.IntRange(0, 65535), help="The port. [default: a free one]")
@click.option("--open/--no-open", "opens", default=True, help="Open the page in a browser.")
def command(project: str | None, port: int | None, opens: bool) -> None:
    """Watch your sessions in a browser, step in, and take things back."""
    paths = Paths.locate()
    folder = project_folder(paths, project) if project else None
    record = private_folder(paths.config) / "page.json"
    listener, address = _listen(port, Address.recall(record))
    address.remember(record)
    threading.Thread(target=_keep_fresh, args=(address, record), daemon=True).start()
    click.echo(address.url)
    click.echo("Whoever has this address can run code as you. Ctrl-C stops the page.", err=True)
    ticket = Ticket(address) if opens else None
    if ticket:
        threading.Thread(target=webbrowser.open, args=(ticket.url,), daemon=True).start()
    config = uvicorn.Config(
        create_app(paths, folder, address, ticket),
        lifespan="off",
        ws="none",
        log_level="warning",
        server_header=False,
        proxy_headers=False,  # Or a header could hide who presents the ticket.
        timeout_graceful_shutdown=1,
    )
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _listen(port: int | None, last: Address | None) -> tuple[socket.socket, Address]:
    if last and port in (None, last.port):
        with suppress(OSError):
            return _bind(last.port), last
    try:
        listener = _bind(port or 0)
    except OSError as error:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"Cannot listen on port {port}: {error.strerror}.",
            "Choose another, or leave out --port.",
        ) from error
    return listener, Address.new(listener.getsockname()[1])


def _bind(port: int) -> socket.socket:
    listener = socket.create_server((HOST, port))
    # Connections inherit it. Without it a reply's body waits 40 ms for its headers' ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _keep_fresh(address: Address, record: Path) -> None:
    while True:
        time.sleep(REUSE_SECONDS / 3)
        with suppress(OSError):
            address.remember(record)
