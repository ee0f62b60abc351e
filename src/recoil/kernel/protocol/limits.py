"""Limits that the kernel keeps to and the server enforces."""

MAX_IMAGES = 8
# Models scale anything larger down anyway.
MAX_SIDE_PIXELS = 1568
# Of all the pictures in a reply. Base64 adds a third, and Claude Desktop drops a reply over 1 MiB.
MAX_IMAGE_BYTES = 700_000
