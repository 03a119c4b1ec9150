"""The library's warnings. They go to the logger `batchyard`, which Python prints unless told otherwise."""

import logging

from batchyard.text import printable

_logger = logging.getLogger("batchyard")


def warn(text: str) -> None:
    _logger.warning("warning: %s", text)


def _as_text(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), None
    return True


_logger.addFilter(_as_text)
