"""Queueing cells, running them in a kernel, and reporting their output."""
