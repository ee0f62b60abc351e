"""The live page. It reads event logs from disk, and reaches runtimes only to send them commands."""
