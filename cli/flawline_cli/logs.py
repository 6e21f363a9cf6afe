"""Messages on standard error, for people or for a log collector."""

import datetime
import json
import logging


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(timespec="milliseconds")
        return json.dumps(
            {"time": time, "level": record.levelname, "logger": record.name, "message": super().format(record)}
        )


def start_logging() -> None:
    logging.basicConfig(format="%(message)s")
    for package in ("engine", "training", "server", "client", "bench"):
        logging.getLogger(f"flawline_{package}").setLevel(logging.INFO)


def log_as_json(asked: bool) -> bool:
    if asked:
        logging.root.handlers[0].setFormatter(_JsonFormatter())
    return asked
