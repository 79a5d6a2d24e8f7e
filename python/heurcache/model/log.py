"""The package's logger. Its messages quote users' text, which must not act on a terminal."""

import logging

from .errors import printable


def _escape(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if (escaped := printable(message)) != message:
        record.msg, record.args = escaped, ()
    return True


log = logging.getLogger("heurcache")
log.addFilter(_escape)
