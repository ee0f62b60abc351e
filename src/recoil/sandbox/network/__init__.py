"""The proxy and the port forwarding behind a list of allowed hosts."""
