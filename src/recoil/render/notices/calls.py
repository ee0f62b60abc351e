"""The words for the calls that other notices name."""

from recoil.model.notices import calls as kinds
from recoil.model.results import call_text
from recoil.render.notices import Wording

WORDING: Wording = {
    kinds.python_call: lambda **arguments: call_text("python", **arguments),
    kinds.install_call: 'packages(action="install", packages=["{package}"])',
    kinds.resume_call: lambda name: call_text("session", action="resume", name=name),
    kinds.python_tool: "`python`",
}
