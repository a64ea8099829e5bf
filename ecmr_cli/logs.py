"""How the controller and the agent write their logs."""

import json
import logging
import re
from datetime import UTC, datetime

from ecmr.serving import LogFormat
from ecmr_cli.display import printable

_JOB_ID = re.compile(r"\b\d{8}-\d{6}-[0-9a-f]+\b")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        job = _JOB_ID.search(message)
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "job": job and job[0],
            "message": message,
            "exception": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({name: value for name, value in entry.items() if value})


class _TextLines(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        """A path that a user chose must not pass for a line of the log."""
        return printable(super().formatMessage(record)).replace("\n", r"\n")


def log_to_stderr(log_format: LogFormat) -> None:
    handler = logging.StreamHandler()
    text = _TextLines("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonLines() if log_format == "json" else text)
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    for package in ("ecmr_controller", "ecmr_agent"):
        logging.getLogger(package).setLevel(logging.INFO)
    # A pass that is still running when the next is due is no fault.
    logging.getLogger("apscheduler.scheduler").setLevel(logging.ERROR)
