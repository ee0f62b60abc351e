"""The words for IPython's magics and shell lines."""

from recoil.model.notices import magics as kinds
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
    kinds.shell_failed: "A shell line ended with status {status}.",
    kinds.extension_ignored: "{name} was not loaded: IPython's extensions do not run here.",
    kinds.bare_command: "{name} is not Python. Put % before it, as in %ls, %cd or %pwd.",
    kinds.magic_alternative: _magic_alternative,
    kinds.other_way_to_install: "Change it, or use the packages tool.",
    kinds.upgrade_needs_version: "To upgrade a package, name a version, as in pandas>=3.",
}
