"""The aggregator's peak memory while it sums the largest network that the limits allow."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.federations import POLICY, memory
from benchmarks.harness import show, table
from benchmarks.soak import records
from fedxai_core import limits
from fedxai_core.model.file import decode_model
from fedxai_core.model.network import layer_shapes, weight_count
from fedxai_core.spec import JobSpec, NetworkOptions
from fedxai_core.tables.sample import sample_schema, sample_table
from fedxai_security.audit.log import Released
from fedxai_services.simulation.local import LocalFederation, Settings
from fedxai_services.simulation.sites import write_site

# A vector is one double for each value of the sum, as weights are held and sent to clients.
VECTOR = 8 * limits.VALUES
# It leaves room for the few features that scaling adds, such as a logarithm.
_NETWORK = NetworkOptions(widths=(4091, 4088), rounds=3, local_steps=1, sampling_rate=0.05)
SPEC = JobSpec(sample_schema(), "fedavg", exact=True, network=_NETWORK)
WEIGHTS = weight_count(layer_shapes(SPEC.schema.width, _NETWORK.widths))


def small_clients(folder: Path, count: int) -> dict[str, Settings]:
    """A hundred rows each, since every row that passes through such a network takes long."""
    tables = {f"c{site}": sample_table(site, count).take(np.arange(100)) for site in range(count)}
    return {
        name: {"data": write_site(folder, name, rows, SPEC.schema.columns), "policy": POLICY}
        for name, rows in tables.items()
    }


def _peak(federation: LocalFederation, idle: int) -> float:
    return (memory(federation, "aggregator") - idle) / VECTOR


def _peak_after(federation: LocalFederation, rounds: int, idle: int) -> float:
    """In vectors above `idle`, once the job has summed that many rounds of training."""
    with federation.remote() as remote:
        for _ in remote.watch(remote.submit(SPEC, "largest").name):
            sums = [record for record in records(federation) if isinstance(record, Released)]
            if sum(record.query == "train" for record in sums) >= rounds:
                return _peak(federation, idle)
        raise RuntimeError(remote.get("largest").error)


def peak_of_job(federation: LocalFederation, spec: JobSpec, idle: int) -> float:
    """In vectors above `idle`, once the job has ended and its model has been fetched."""
    with federation.remote() as remote:
        *_, job = remote.watch(remote.submit(spec, "largest").name)
        if job.error:
            raise RuntimeError(job.error)
        decode_model(remote.model(job.name))
    return _peak(federation, idle)


def idle_memory(federation: LocalFederation) -> int:
    return memory(federation, "aggregator", "VmRSS")


def _measure(clients: int) -> tuple[object, ...]:
    with (
        TemporaryDirectory() as folder,
        LocalFederation(Path(folder), small_clients(Path(folder), clients)) as federation,
    ):
        federation.start_all()
        idle = idle_memory(federation)
        fresh = _peak_after(federation, 2, idle)
        federation.kill("aggregator")
        federation.start("aggregator")
        federation.wait_for_clients()
        resumed = peak_of_job(federation, SPEC, idle)
    return clients, f"{idle / 2**20:.0f} MiB", f"{fresh:.2f}", f"{resumed:.2f}"


def run(quick: bool = False) -> str:
    header = "Clients", "Idle", "Peak in two rounds", "Peak after a restart"
    return f"""## The aggregator's memory

An exact `fedavg` job trains {WEIGHTS / 1e6:.1f} million weights over mTLS with 4 MiB messages.
A vector is 2^24 doubles, 128 MiB: each round sends one to every client, and gets half of one back.
A peak is the kernel's high-water mark, in vectors above idle. The one after the restart
covers the rest of the job: training, evaluation, and writing and fetching the model file.

{table(header, map(_measure, (3,) if quick else (3, 10)))}"""


if __name__ == "__main__":
    show(run)
