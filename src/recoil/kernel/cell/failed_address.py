"""Where failed code was connecting to. Socket errors do not say, and the advice must."""

from __future__ import annotations

# The names that the standard library and the common clients give to a host and its port.
_NAMES = (("host", "port"), ("remote_host", "remote_port"))
_MAX_CHAINED = 20


def describe(error: BaseException) -> str:
    """A line for the server's advice to read, or nothing."""
    chain = [error]
    for each in chain:
        cause = each.__cause__ or each.__context__
        if cause is not None and len(chain) < _MAX_CHAINED:
            chain.append(cause)
    found = ""
    for each in chain:
        entry = each.__traceback__ if isinstance(each, OSError) else None
        while entry:
            values = entry.tb_frame.f_locals
            for host, port in ((values.get(host), values.get(port)) for host, port in _NAMES):
                if type(host) is str and type(port) is int:
                    found = f"host={host[:253]!r}, port={port}"
            entry = entry.tb_next
    return found
