"""The words for what a kernel reports of magics, displays and the files that cells leave open."""

from recoil.render.notices import Wording

_MAGIC_ALTERNATIVES = {
    "hist history": "The session tool lists the cells, with action history.",
    "notebook save": "The session tool writes them to a file, with action export.",
    "reset reset_selective xdel": "Use del, or the session tool's restart.",
    "store": "The session tool has save and resume.",
    "load loadpy pycat less more": "Read the file with !cat, or run it with %run.",
    "pushd popd": "Use %cd.",
    "pdb": "Use %debug after the error, or breakpoint().",
    "lprun memit mprun": "Use %prun, or call the profiler from Python.",
    "pylab": "Import numpy and matplotlib.pyplot.",
    "sql": "Call the database's Python package.",
}


def _magic_alternative(name: str) -> str:
    found = (words for names, words in _MAGIC_ALTERNATIVES.items() if name in names.split())
    return next(found, "Use plain Python, or ! for a command; %lsmagic lists the magics.")


WORDING: Wording = {
    "no_file_variable": "A cell has no __file__. "
    "Use pathlib.Path.cwd(), or run the code from a file with %run.",
    # Magics
    "shell_failed": "A shell line ended with status {status}.",
    "extension_ignored": "{name} was not loaded: IPython's extensions do not run here.",
    "magic_alternative": _magic_alternative,
    "other_way_to_install": "Change it, or use the packages tool.",
    "upgrade_needs_version": "To upgrade a package, name a version, as in pandas>=3.",
    # Displays
    "display_failed": "{method} raised {error}",
    "not_an_image": "An image was left out: it is not a PNG or a JPEG.",
    "image_needs_pillow": "An image was too large to show. Install pillow to have it scaled down.",
    # Open files
    "flush_failed": "What was written to {name} is not all on disk: {reason}.",
    "files_unfinished": lambda paths: (
        f"The undone cells never closed {', '.join(paths)}, which may be unreadable: "
        "that format is complete only once closed."
    ),
}
