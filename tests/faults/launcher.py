"""Starts the real services by forking, so that a restart takes milliseconds instead of seconds.

This process imports the services and never runs one, so each child starts gRPC afresh. It reads
one request a line and answers with the child's process id. Its children end when it does.
"""

import gc
import json
import os
import signal
import sys
import traceback
from contextlib import suppress
from importlib import import_module

from fedxai_services import processes
from tests.faults import injections

SERVICES = (
    "fedxai_services.aggregator.service",
    "fedxai_services.client.service",
    "fedxai_core.learning.methods.tsk",
    "opendp.measurements",
    "pandas",
)


def _serve(role, config, log, faults):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    try:
        for name, *arguments in faults:
            getattr(injections, name)(*arguments)
        processes.main(role, config)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main():
    signal.signal(signal.SIGCHLD, _reap)
    for module in (*SERVICES, *sys.argv[1:]):
        import_module(module)
    gc.freeze()  # or each child's collector would copy every page
    lifeline, held = os.pipe()
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            os.close(held)
            os.dup2(lifeline, 0)
            _serve(*json.loads(line))
        print(pid, flush=True)


if __name__ == "__main__":
    main()
