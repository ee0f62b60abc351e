"""Limits that the kernel keeps to and the server enforces."""

MAX_IMAGES = 8
# Models scale anything larger down anyway.
MAX_SIDE_PIXELS = 1568
MAX_IMAGE_BYTES = 1 << 20
