"""A worker's log: lines of JSON, or of text on a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

from aiokafka.errors import KafkaError

from veristream.settings.parts import LogSettings
from veristream.terminal import printable

LIBRARIES = ("aiokafka", "faust", "mode")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, super().format(record).splitlines()))


def _is_news(record: logging.LogRecord) -> bool:
    """A commit that we gave up on fails later inside aiokafka, where asyncio reports it as unhandled."""
    return not (record.exc_info and isinstance(record.exc_info[1], KafkaError))


def configure_logs(settings: LogSettings) -> None:
    as_text = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(
        TextFormatter("%(asctime)s %(levelname)s %(message)s") if as_text else JsonFormatter()
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("asyncio").addFilter(_is_news)
    logging.getLogger("veristream").setLevel(settings.log_level.upper())
    # They log ten errors a second in an outage, and at DEBUG they log requests, passwords and all.
    for library in LIBRARIES:
        logging.getLogger(library).setLevel("INFO" if settings.log_level == "debug" else "CRITICAL")
