"""Structured logs: one JSON object a line on stderr, for our own records and for libraries' alike."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from reconcilers.runtime.process.masking import mask_text

LEVELS = ("debug", "info", "warning", "error")


def configure_logging(level: str = "info") -> None:
    stamps: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
    ]
    render: list[Processor] = [
        structlog.processors.format_exc_info,
        _mask,
        structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=[*stamps, *render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*stamps, structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    # Libraries stay at WARNING whatever our level is: at DEBUG, Google's clients print passwords.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def _mask(_logger: WrappedLogger, _method: str, record: EventDict) -> EventDict:
    return {key: mask_text(value) if isinstance(value, str) else value for key, value in record.items()}


def describe(error: BaseException) -> str:
    """An exception as one line for a condition or a log."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    builtin = type(error).__module__ == "builtins"
    return f"{type(error).__name__}: {error}".removesuffix(": ") if builtin or not str(error) else str(error)
