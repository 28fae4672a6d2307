"""Keeps a file equal to the model that is served under a name, for `fedxai serve` to load."""

import time
from pathlib import Path

from fedxai_core.codec import digest
from fedxai_core.errors import FedxaiError, require
from fedxai_security.durable.files import write_durably
from fedxai_services.config import CallerConfig
from fedxai_services.logs import log
from fedxai_services.network.remote import Remote

_PAUSE_SECONDS = 10


def catch_up(config: CallerConfig, name: str, out: Path) -> None:
    """Only a withdrawal removes `out`: an aggregator that has lost its state does not.

    Dialling anew each time takes up renewed certificates.
    """
    with Remote(config) as remote:
        served = remote.served(name)
        if served.withdrawn and out.exists():
            out.unlink()
            log.warning("model withdrawn", name=name)
        elif served.job and not (out.exists() and digest(out.read_bytes()) == served.model):
            model = remote.model(served.job)
            require(digest(model) == served.model, "the model is not the one that was promoted")
            write_durably(out, model, 0o644)
            log.info("model fetched", name=name, job=served.job)


def follow(config: CallerConfig, name: str, out: Path) -> None:
    last_problem = ""
    while True:
        problem = ""
        try:
            catch_up(config, name, out)
        except FedxaiError as error:
            if (problem := str(error)) != last_problem:
                log.warning("the served model could not be checked", why=problem)
        last_problem = problem
        time.sleep(_PAUSE_SECONDS)
