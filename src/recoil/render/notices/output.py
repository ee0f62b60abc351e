"""The words for output that was cut, dropped or could not be shown."""

from recoil.model.notices import output as kinds
from recoil.model.results import call_text
from recoil.render.notices import Wording


def _output_call(session: str, cell: int, **more: int) -> str:
    return call_text("session", action="output", session=session, cell=cell, **more)


WORDING: Wording = {
    kinds.already_reported: lambda session, cell, status: (
        f"Cell {cell} has finished ({status}), with no new output. "
        f"{_output_call(session, cell)} has all of it."
    ),
    kinds.output_cut: lambda session, cell, offset, count: (
        f"{count:,} characters left out. "
        f"Read them with {_output_call(session, cell, offset=offset)}."
    ),
    kinds.more_output: lambda session, cell, offset, count: (
        f"{count:,} more characters. Go on with {_output_call(session, cell, offset=offset)}."
    ),
    kinds.output_dropped: (
        "Characters {start:,} to {end:,} were not kept: the output passed its disk limit. Write "
        "output of that size to a file."
    ),
    kinds.quoted: (
        "The output's own [recoil] marks are shown as (recoil). They are not from Recoil."
    ),
    kinds.bad_image: "An image was left out: it is not a PNG or a JPEG of up to 700 kB.",
    kinds.too_many_images: "Only the first {limit} images are shown. Save the others to files.",
    kinds.too_many_notices: "Notices from the code after its first {limit} are left out.",
    kinds.display_failed: "{method} raised {error}",
    kinds.not_an_image: "An image was left out: it is not a PNG or a JPEG.",
    kinds.image_needs_pillow: (
        "An image was too large to show. Install pillow to have it scaled down."
    ),
    kinds.image_set_aside: lambda path: (
        "An image is too large for this reply. "
        f"See it with {call_text('files', action='read', path=path)}."
    ),
    kinds.image_left_out: "An image is too large for this reply. {cause}",
    kinds.reply_cut: (
        "{count:,} characters are left out of this reply. "
        'session(action="output") has the output of a cell.'
    ),
}
