"""Real federations for tests: as processes, or as threads where a test must look inside."""

import asyncio
import threading
import time
from contextlib import contextmanager, suppress

from fedxai_core.model.file import decode_model
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.service import Aggregator
from fedxai_services.client.service import Client
from fedxai_services.config import ClientConfig, load
from fedxai_services.simulation.local import LocalFederation
from fedxai_services.simulation.sites import write_site


def site_of(folder, name, rows):
    """Writes NAME.csv and its catalogue, and returns the client's `data` settings."""
    return write_site(folder, name, {"a": rows.x[:, 0], "b": rows.x[:, 1], "y": rows.y})


def federation_of(folder, parts, policy=None, **aggregator):
    """Clients c0, c1, ... with the columns a, b and y. Nothing is started yet."""
    clients = {}
    for number, rows in enumerate(parts):
        clients[f"c{number}"] = {
            "data": site_of(folder, f"c{number}", rows),
            "policy": {"allowExact": True} if policy is None else policy,
        }
    return LocalFederation(folder, clients, aggregator)


@contextmanager
def aggregator_thread(federation):
    loop = asyncio.new_event_loop()
    aggregator = Aggregator(load(federation.config("aggregator"), AggregatorConfig))
    task = loop.create_task(aggregator.run())

    def run():
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(task)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield aggregator
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join(30)


@contextmanager
def client_threads(federation, *names):
    clients = {
        name: Client(load(federation.config(name), ClientConfig))
        for name in names or federation.clients
    }
    threads = [threading.Thread(target=client.run, daemon=True) for client in clients.values()]
    for thread in threads:
        thread.start()
    try:
        yield clients
    finally:
        for client in clients.values():
            client.stop()
        for thread in threads:
            thread.join(30)


@contextmanager
def in_threads(federation):
    with aggregator_thread(federation) as aggregator, client_threads(federation) as clients:
        federation.wait_for_clients()
        yield aggregator, clients


def finished(federation, name):
    with federation.remote() as remote:
        *_, job = remote.watch(name)
        return job


def run_job(federation, spec, name=""):
    with federation.remote() as remote:
        name = remote.submit(spec, name).name
    return finished(federation, name)


def model_of(federation, job):
    assert job.phase == "succeeded", job.error
    with federation.remote() as remote:
        return decode_model(remote.model(job.name))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return result
