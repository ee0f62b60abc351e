"""`logging`: without its levels and handlers, a resumed session would write no more to its log."""

from __future__ import annotations

import sys
from typing import Any

from ..transfer.pickling import DeferredCall


def settings() -> dict[str, Any]:
    """The setup of the root logger and the cells' loggers, and of any that writes to a file.

    A module's own logger is otherwise left out, since importing the module sets it up again.
    """
    logging, state = sys.modules["logging"], {}
    for logger in (logging.root, *list(logging.root.manager.loggerDict.values())):
        if not isinstance(logger, logging.Logger):
            continue
        handlers = [each for each in logger.handlers if type(each) is not logging.NullHandler]
        package = logger.name.split(".")[0]
        if package in sys.modules and package != "__main__":
            handlers = [each for each in handlers if isinstance(each, logging.FileHandler)]
            if not handlers:
                continue
        default_level = logging.WARNING if logger is logging.root else logging.NOTSET
        if (setup := (logger.level, logger.propagate)) != (default_level, True):
            state[f"the level of logger {logger.name}"] = DeferredCall(_set_level, logger, *setup)
        for number, handler in enumerate(handlers, 1):
            name = f"handler {number} of logger {logger.name}"
            state[name] = _reduce_handler(logging, logger, handler)
    return state


def _reduce_handler(logging: Any, logger: Any, handler: Any) -> Any:
    setup = (logger, handler.level, handler.formatter, handler.filters)
    if type(handler) is logging.FileHandler:
        # It appends, since the mode "w" would empty the log.
        made = DeferredCall(logging.FileHandler, handler.baseFilename, "a", handler.encoding, True)
    elif type(handler) is logging.StreamHandler:
        made = DeferredCall(logging.StreamHandler, handler.stream)
    else:
        made = handler  # Its lock cannot be pickled, so the reply names the handler as not saved.
    return DeferredCall(_add_handler, made, *setup)


def _set_level(logger: Any, level: int, propagates: bool) -> None:
    logger.setLevel(level)
    logger.propagate = propagates


def _add_handler(handler: Any, logger: Any, level: int, formatter: Any, filters: Any) -> None:
    """A handler for the same file or stream makes way, or each record would be written twice."""

    def target(each: Any) -> Any:
        return type(each), getattr(each, "baseFilename", None) or getattr(each, "stream", None)

    for earlier in [each for each in logger.handlers if target(each) == target(handler)]:
        logger.removeHandler(earlier)
    handler.level, handler.formatter, handler.filters = level, formatter, filters
    logger.addHandler(handler)
