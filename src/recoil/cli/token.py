"""`recoil token`: the bearer tokens of `recoil serve --http`."""

import click

from recoil.audit import AuditLog
from recoil.base.paths import Paths
from recoil.cli.terminal import say
from recoil.config.tokens import Token, TokenStore
from recoil.masking import Masker


@click.group("token")
def command() -> None:
    """Add, list and revoke bearer tokens. A running server follows at once."""


@command.command("add")
@click.argument("name")
@click.option("--metrics-only", is_flag=True, help="For a scraper: opens /metrics, runs no code.")
def add(name: str, metrics_only: bool) -> None:
    """Print a new token for the owner NAME. It cannot be shown again."""
    store = TokenStore(Paths.locate())
    before = store.read()
    click.echo(store.add(name, metrics_only=metrics_only))
    _record("add", name)
    say(f"Keep it safe: only its hash is stored, in {store.file}.", err=True)
    if metrics_only:
        return
    if any(token.name == name for token in before):
        say(f"{name} had a token before. The new one opens the same files and saves.", err=True)
    if sum(token.runs_code for token in before) == 1:
        say("There are now two owners, and a server needs bubblewrap to keep them apart.", err=True)


@command.command("list")
@click.option("--all", "revoked_too", is_flag=True, help="Also the names that were revoked.")
def list_tokens(revoked_too: bool) -> None:
    """List the owners, oldest token first."""
    tokens = [token for token in TokenStore(Paths.locate()).read() if token.sha256 or revoked_too]
    width = max((len(token.name) for token in tokens), default=0)
    for token in tokens:
        say(f"{token.name:{width}}  {_describe(token)}")
    if not tokens:
        say("There are no tokens. Add one with: recoil token add NAME", err=True)


@command.command("revoke")
@click.argument("name")
def revoke(name: str) -> None:
    """Withdraw NAME's token and end their sessions. Their files stay."""
    if TokenStore(Paths.locate()).revoke(name):
        _record("revoke", name)
    click.echo(f"{name}'s token is revoked. To delete their files too: recoil token purge {name}")


@command.command("purge")
@click.argument("name")
@click.confirmation_option(prompt="Delete this owner's workspace, saves and environments?")
def purge(name: str) -> None:
    """Delete all that Recoil keeps for the revoked owner NAME. A project of theirs stays."""
    TokenStore(Paths.locate()).purge(name)
    _record("purge", name)
    click.echo(f"{name}'s workspace, saves, environments and caches are deleted.")


def _describe(token: Token) -> str:
    parts = [f"added {token.created:%Y-%m-%d %H:%M} UTC"]
    if token.sha256 is None:
        parts.append("revoked")
    if token.metrics_only:
        parts.append("metrics only")
    return ", ".join([*parts, *(f"has {project}" for project in token.projects)])


def _record(action: str, name: str) -> None:
    AuditLog(Paths.locate().audit, Masker()).record("token", "success", action=action, owner=name)
