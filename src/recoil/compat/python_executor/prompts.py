"""The prompts. An argument's text goes in as it is."""

from collections.abc import Callable, Mapping

from recoil.server.tool import Prompt


def _joining(*parts: tuple[str, str], closing: str) -> Callable[[Mapping[str, str]], str]:
    """Make a prompt's renderer.

    Each part is a heading and the argument to show under it, if given.
    """

    def render(given: Mapping[str, str]) -> str:
        blocks = [f"{heading}:\n{given[name]}" for heading, name in parts if given.get(name)]
        return "\n\n".join([*blocks, closing])

    return render


PROMPTS = (
    Prompt(
        "execute-python",
        "Write and run Python for a task",
        {"task": ("What the code should do", True), "requirements": ("Packages it needs", False)},
        _joining(
            ("Write Python for this task", "task"),
            ("It needs", "requirements"),
            closing="Install what is missing with install_packages, run the code with "
            "execute_python, and report what it printed.",
        ),
    ),
    Prompt(
        "debug-python",
        "Find and fix the cause of an error",
        {"code": ("The code that fails", True), "error": ("Its error message", True)},
        _joining(
            ("This Python code fails", "code"),
            ("The error is", "error"),
            closing="Find the cause, correct the code, and confirm the fix with execute_python.",
        ),
    ),
    Prompt(
        "install-packages",
        "Install packages and check them",
        {"packages": ("The packages to install", True), "purpose": ("What they are for", False)},
        _joining(
            ("Install these Python packages", "packages"),
            ("They are for", "purpose"),
            closing="Use install_packages, then confirm their versions with list_packages.",
        ),
    ),
    Prompt(
        "create-venv",
        "Set up a virtual environment",
        {"purpose": ("What it is for", True), "python_version": ("Such as 3.12", False)},
        _joining(
            ("Set up a virtual environment for", "purpose"),
            ("Its Python version", "python_version"),
            closing="Look for one that fits with list_venvs. Otherwise use create_venv, with a "
            "short name and a description, and then install_packages.",
        ),
    ),
)
