"""The `recoil` program."""

import sys


def main() -> None:
    """`serve` and `run` start in the front, before click or any setting is loaded."""
    front = None
    if sys.argv[1:2] in (["serve"], ["run"]):
        from recoil.daemon.front import begin

        front = begin()
    from recoil.cli.main import main as commands

    commands(obj=front)


if __name__ == "__main__":
    main()
