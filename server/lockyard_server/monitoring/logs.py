"""One line for each event, on stderr, for people or as JSON."""

import logging
import sys
import traceback

import structlog
from structlog.typing import ExcInfo, Processor


def _without_message(exc_info: ExcInfo) -> str:
    """An unexpected exception can quote anything: a KeyError, for one, a lease's id."""
    kind, _, frames = exc_info
    return "".join([*traceback.format_tb(frames), kind.__qualname__])


def configure_logs(level: str, as_json: bool) -> None:
    shared: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.ExceptionRenderer(_without_message),
    ]
    renderer: Processor = structlog.processors.JSONRenderer()
    if not as_json:
        renderer = structlog.processors.KeyValueRenderer(key_order=["timestamp", "level", "event"])
    formatting = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        formatting(processors=[formatting.remove_processors_meta, *shared, renderer])
    )
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, formatting.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
