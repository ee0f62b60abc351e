"""`recoil trust`: accept what a project's files ask for, as they now read."""

import os
import sys
from pathlib import Path

import click

from recoil.audit import AuditLog
from recoil.base.paths import Paths
from recoil.cli.options import project_option
from recoil.cli.terminal import say
from recoil.config.files import read_file
from recoil.config.location import project_folder
from recoil.config.project_file import ProjectFile
from recoil.config.trust import Claim, TrustStore, index_claim
from recoil.masking import Masker

_OTHER_FILES = (".mcp.json", ".code-executor.json")


@click.command("trust")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@project_option
@click.option("--check", is_flag=True, help="Accept nothing; exit with 1 if anything needs trust.")
@click.option("--remove", is_flag=True, help="Withdraw the trust in all of the project's files.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask, even in a terminal.")
def command(
    files: tuple[Path, ...], project: str | None, check: bool, remove: bool, yes: bool
) -> None:
    """Accept a project's recoil.toml as it now reads. Any edit withdraws the trust.

    Also accepts its .mcp.json, its .code-executor.json, and the package indexes that it sets. With
    FILES, accepts those instead.
    """
    paths = Paths.locate()
    store = TrustStore(paths)
    log = AuditLog(paths.audit, Masker())
    folder = project_folder(paths, project)
    if remove:
        withdrawn = store.withdraw(folder)
        for path in withdrawn:
            log.record("trust", "success", action="withdraw", file=path)
            say(f"No longer trusted: {path}")
        if not withdrawn:
            click.echo(f"Nothing in {folder} was trusted.")
        return

    claims = _file_claims([file.absolute() for file in files]) if files else _claims(folder)
    pending = [claim for claim in claims if not store.accepts(claim)]
    if not claims:
        click.echo(f"Nothing in {folder} needs trust: it has no recoil.toml or the like.")
    for claim in claims:
        if claim in pending:
            _show(claim)
        else:
            say(f"Already trusted: {claim.path}")
    if pending and check:
        sys.exit(1)
    if pending and not yes and sys.stdin.isatty():
        click.confirm("This can widen the sandbox and start programs. Accept it?", abort=True)
    # What was shown is what is accepted, even if code has changed the file since.
    for claim in pending:
        store.accept(claim.path, claim.content)
        log.record("trust", "success", action="accept", file=claim.path)
        say(f"Trusted until it is edited: {claim.path}")


def _claims(project: Path) -> list[Claim]:
    from recoil.environments.indexes.project_indexes import project_indexes

    settings = ProjectFile.read(project)
    servers = settings.layer(trusted=False).values.get("mcp_config")
    others = [project / name for name in _OTHER_FILES]
    if servers and Path(os.path.realpath(servers)).is_relative_to(project):
        others.append(servers)
    claims = [
        _whole_file(settings.path, settings.content),
        *_file_claims(list(dict.fromkeys(others)), inside=project),
        index_claim(project, project_indexes(project)),
    ]
    return [claim for claim in claims if claim.content]


def _file_claims(files: list[Path], inside: Path | None = None) -> list[Claim]:
    return [_whole_file(file, read_file(file, inside=inside) or b"") for file in files]


def _whole_file(path: Path, content: bytes) -> Claim:
    return Claim(path, content, content.decode("utf-8-sig", "backslashreplace"))


def _show(claim: Claim) -> None:
    say(f"{claim.path}:")
    for line in claim.shown.rstrip().split("\n"):
        say("    " + line.removesuffix("\r"))
