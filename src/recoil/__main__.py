"""The `recoil` program."""

import os
import sys


def main() -> None:
    """`serve`, `run` and `hook` start before click or any setting is loaded."""
    front = None
    if sys.argv[1:2] == ["hook"] and "--help" not in sys.argv and not os.isatty(0):
        if sys.platform == "win32":
            return  # There is no file history there.
        from recoil.hooks.command import run

        run(sys.argv[2:])
    if sys.argv[1:2] in (["serve"], ["run"]):
        from recoil.daemon.front import begin

        _leave_plugin_folder()
        front = begin()
    from recoil.cli.main import main as commands

    commands(obj=front)


def _leave_plugin_folder() -> None:
    """A client may start a plugin's server in the plugin's own folder, which is no project."""
    plugin, project = map(os.environ.get, ("CLAUDE_PLUGIN_ROOT", "CLAUDE_PROJECT_DIR"))
    if plugin and os.path.isdir(plugin) and os.path.samefile(plugin, "."):
        os.chdir(project if project and os.path.isdir(project) else "/")


def serve() -> None:
    """The `recoil-mcp` program: `recoil serve`, under the name that `uvx` looks for."""
    sys.argv[1:1] = ["serve"]
    main()


if __name__ == "__main__":
    main()
