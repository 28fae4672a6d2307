"""HTTP connections that cannot be held open in silence.

uvicorn waits for a request's head without limit, and its own cap on connections refuses probes
along with everything else. Here a silent connection is closed after a while, or sooner if a new
one needs its place.
"""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

# More than the requests that the app works on at once, so some are always idle, and less than the
# usual limit of 1,024 open files.
CONNECTIONS = 512
SILENT_SECONDS = 10.0
# For the caller to take delivery of a long answer.
DELIVERY_SECONDS = 60.0


class Connection(H11Protocol):
    _timer: asyncio.TimerHandle | None = None
    _idle_since = 0.0

    @property
    def _busy(self) -> bool:
        """The app has a request, and is not waiting for the caller to read."""
        return bool(self.cycle and not self.cycle.response_complete and not self.flow.write_paused)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_waiting()
        if len(self.connections) > CONNECTIONS:
            idle = (c for c in self.connections if isinstance(c, Connection) and not c._busy)
            min(idle, key=lambda connection: connection._idle_since)._drop()

    def on_response_complete(self) -> None:
        self._start_waiting()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def _start_waiting(self) -> None:
        """Bytes that arrive do not restart the wait, or one a second would hold the connection."""
        if self._timer:
            self._timer.cancel()
        seconds = DELIVERY_SECONDS if self.transport.get_write_buffer_size() else SILENT_SECONDS
        self._idle_since = self.loop.time()
        self._timer = self.loop.call_later(seconds, self._expire)

    def _expire(self) -> None:
        if self._busy:
            self._start_waiting()
        else:
            self._drop()

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()
