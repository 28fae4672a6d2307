"""Keeps a file equal to the aggregator's latest model, for `fedxai serve` to load."""

import time
from pathlib import Path

from fedxai_core.errors import FedxaiError
from fedxai_security.durable.files import write_durably
from fedxai_services.config import CallerConfig
from fedxai_services.logs import log
from fedxai_services.network.remote import Remote

_PAUSE_SECONDS = 10


def fetch_newer(config: CallerConfig, out: Path, held: str) -> str:
    """Returns the job whose model `out` now holds. Dialling anew takes up renewed certificates."""
    with Remote(config) as remote:
        succeeded = [job.name for job in remote.jobs() if job.phase == "succeeded"]
        if not succeeded or succeeded[-1] == held:
            return held
        write_durably(out, remote.model(succeeded[-1]), 0o644)
    log.info("model fetched", job=succeeded[-1])
    return succeeded[-1]


def follow(config: CallerConfig, out: Path) -> None:
    held = last_problem = ""
    while True:
        try:
            held, last_problem = fetch_newer(config, out, held), ""
        except FedxaiError as error:
            if str(error) != last_problem:
                log.warning("no newer model could be fetched", why=str(error))
            last_problem = str(error)
        time.sleep(_PAUSE_SECONDS)
