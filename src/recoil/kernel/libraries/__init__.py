"""What the kernel knows about particular libraries: one module for each. See `known`."""
