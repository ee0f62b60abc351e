"""Words for toolsets that lack some of the tools that Recoil's notices and errors name."""

from dataclasses import replace
from typing import Any

from recoil.model.notices import cells as cell_notices
from recoil.model.results import Result
from recoil.render.errors import AdvisedError
from recoil.render.notices import Wording, worded_with
from recoil.server.tool import Reply, Tool, ToolContext

WITHOUT_ENVIRONMENTS = dict.fromkeys(
    ("create_to_install", "create_own_environment"), "Ask the user for an environment of your own."
) | {"create_environment": "Name one that exists"}
# The servers that the drop-in toolsets replace say nothing of a cancelled call.
SILENT_ON_CANCELLING: Wording = dict.fromkeys(
    (cell_notices.call_cancelled, cell_notices.job_cancelled), ""
)


def own_words(*, runner: str, installer: str) -> Wording:
    """The wording for a toolset with none of Recoil's tools. The arguments name two of its own."""
    return {
        "python_tool": runner,
        "install_call": f'{installer}(packages=["{{package}}"])',
        **dict.fromkeys(("list_project", "list_folder", "read_parent"), "Check the path."),
        **WITHOUT_ENVIRONMENTS,
    }


def with_wording(tool: Tool[Any], wording: Wording) -> Tool[Any]:
    words: Wording = {**SILENT_ON_CANCELLING, **wording}

    async def handle(call: ToolContext, arguments: Any) -> Result | Reply:
        with worded_with(words):
            try:
                return await tool.handle(call, arguments)
            except AdvisedError as error:
                error.advice = (error.next_step,)  # It must become text while `words` apply.
                raise

    return replace(tool, handle=handle)
