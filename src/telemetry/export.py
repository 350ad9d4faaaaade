"""Exporting a session's spans over OTLP. A collector that is slow or away never holds it up."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import trio

from .. import __version__
from ..base.errors import ConfigError, ungrouped
from ..base.installation import extra_command
from ..core.events import Event
from ..core.model import Endpoint

try:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult

    from .spans import Spans
except ImportError as error:
    raise ConfigError(
        "OARLOCK_OTEL is set, but OpenTelemetry is not installed. "
        f"Run `{extra_command('otel')}`, or unset it."
    ) from error

_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PROTOCOL_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
_FLUSH_SECONDS = 3

# With no handler at all, Python would print each of the library's retries across the terminal.
logging.getLogger("opentelemetry").addHandler(logging.NullHandler())


class _Exporter(OTLPSpanExporter):
    failed = False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        self.failed |= result is not SpanExportResult.SUCCESS
        return result


class _Pipeline:
    """Shared by the sessions that are open at one time, since it has a thread and a connection."""

    _lock = threading.Lock()  # runtimes may be in several threads
    _current: _Pipeline | None = None

    def __init__(self) -> None:
        name = next((name for name in _PROTOCOL_VARIABLES if os.environ.get(name)), None)
        if name and os.environ[name] != "http/protobuf":
            raise ConfigError(f"{name} must be http/protobuf. Use the collector's HTTP port.")
        ours = Resource.create({"service.name": "oarlock", "service.version": __version__})
        try:
            self.exporter = _Exporter()
            resource = ours.merge(OTELResourceDetector().detect())  # the user's variables win
            self.provider = TracerProvider(resource=resource, shutdown_on_exit=False)
            self.provider.add_span_processor(BatchSpanProcessor(self.exporter))
        except (ValueError, OSError) as error:
            raise ConfigError(f"cannot export spans: {error}. Check the OTEL_ variables.") from None
        self._users = 0

    @classmethod
    def join(cls) -> _Pipeline:
        with cls._lock:
            cls._current = cls._current or cls()
            cls._current._users += 1
            return cls._current

    async def leave(self) -> bool:
        """The last to leave sends what is waiting. False if it knows of spans that were lost."""
        with self._lock:
            self._users -= 1
            if self._users:
                return True
            _Pipeline._current = None
        with trio.move_on_after(_FLUSH_SECONDS, shield=True):
            await trio.to_thread.run_sync(self.provider.shutdown, abandon_on_cancel=True)
            return not self.exporter.failed
        return False


@asynccontextmanager
async def export_spans(
    endpoint: Endpoint, session_id: str, events: AsyncIterator[Event], notify: Callable[[str], None]
) -> AsyncIterator[None]:
    """Raises ConfigError."""
    capture = os.environ.get(_CONTENT_VARIABLE, "").strip().lower()
    pipeline = _Pipeline.join()
    tracer = pipeline.provider.get_tracer("oarlock", __version__)
    spans = Spans(tracer, endpoint, session_id, capture in ("true", "span_only", "span_and_event"))
    following = trio.CancelScope(shield=True)

    async def follow() -> None:
        with following:
            async for event in events:
                spans.hear(event)

    try:
        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(follow)
                try:
                    yield
                finally:
                    following.deadline = trio.current_time() + _FLUSH_SECONDS
    finally:
        if not await pipeline.leave():
            notify(
                "Some spans did not reach the collector. "
                "Check that it is up, and OTEL_EXPORTER_OTLP_ENDPOINT."
            )
