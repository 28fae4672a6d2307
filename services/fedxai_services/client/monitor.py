"""The client's end of `relay`: it tells its state, but never in the midst of a computation."""

import json
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from fedxai_services.observability.monitor import listen


@contextmanager
def relaying(
    address: str | None,
    metrics: Callable[[], bytes],
    ready: Callable[[], bool],
    computing: AbstractContextManager[object],
) -> Iterator[None]:
    """Serves on `address`, if there is one. `computing` is held until each release time."""
    if address is None:
        yield
        return
    with listen(address) as listener:
        script, handle = Path(__file__).with_name("relay.py"), listener.fileno()
        command = [sys.executable, "-I", "-S", str(script), str(handle)]
        # In a session of its own, so that Ctrl-C reaches the client alone.
        relay = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[handle],
            start_new_session=True,
        )

    def tell() -> None:
        assert relay.stdin and relay.stdout
        with suppress(BrokenPipeError), relay.stdin, relay.stdout:
            while True:
                with computing:
                    state = {"ready": ready(), "metrics": metrics().decode()}
                relay.stdin.write(json.dumps(state).encode() + b"\n")
                relay.stdin.flush()
                if not relay.stdout.readline():
                    return

    threading.Thread(target=tell, daemon=True).start()
    try:
        yield
    finally:
        relay.kill()
        relay.wait()
