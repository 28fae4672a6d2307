"""The client process: one outbound stream to the aggregator, dialled again whenever it ends."""

import os
import random
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import grpc
from msgspec.structs import replace
from prometheus_client import generate_latest

from fedxai_core.codec import pack, unpack
from fedxai_core.errors import FedxaiError, require
from fedxai_proto import PROTOCOL
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_proto.v1.fedxai_pb2_grpc import FederationStub
from fedxai_security.durable.database import InUse, NeedsOwner
from fedxai_security.gate import Gate
from fedxai_security.identity.roster import Signed, load_certificate
from fedxai_security.ledger.anchor import Anchor, FileAnchor
from fedxai_security.ledger.ledger import Ledger
from fedxai_security.privacy import noise
from fedxai_security.secure_sum.keys import KEY_SECONDS
from fedxai_services.client.metrics import ClientMetrics
from fedxai_services.client.monitor import relaying
from fedxai_services.client.responder import Responder
from fedxai_services.client.source import TableSource, UnusableData
from fedxai_services.config import ClientConfig, load
from fedxai_services.logs import log
from fedxai_services.network.greetings import welcome_for
from fedxai_services.network.transport import dial, explain
from fedxai_services.network.trust import REFRESH_SECONDS, Trust

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 3.0
_WELCOME_SECONDS, _FAREWELL_SECONDS = 30, 0.3


def anchor_of(config: ClientConfig) -> Anchor:
    if config.anchor.file:
        return FileAnchor(config.anchor.file)
    from fedxai_services.kube.anchor import ConfigMapAnchor
    from fedxai_services.kube.api import Namespace

    return ConfigMapAnchor(Namespace.of_pod(), str(config.anchor.config_map))


def open_ledger(config: ClientConfig, trust: Trust, **consent: bool) -> Ledger:
    """`consent` is the `Ledger`'s `anew` or `without_anchor`."""
    anchor = anchor_of(config)
    return Ledger(config.state, anchor, config.policy, lambda: trust.credentials, **consent)


def _adopted_ledger(config: ClientConfig, trust: Trust, source: TableSource) -> Ledger:
    with ExitStack() as failing:
        ledger = failing.enter_context(closing(open_ledger(config, trust)))
        ledger.adopt(source.digest, source.person_column)
        failing.pop_all()
    return ledger


def _await_ledger(config: ClientConfig, trust: Trust, source: TableSource) -> Ledger:
    """A pod waits for its owner, alive and unready, since the owner's commands must run in it."""
    try:
        return _adopted_ledger(config, trust, source)
    except NeedsOwner as error:
        if not config.anchor.config_map:
            raise
        log.error(f"waiting for its owner: {error}")
    with relaying(config.monitor, bytes, lambda: False, nullcontext()):
        while True:
            time.sleep(_LONGEST_PAUSE)
            trust.refresh()
            with suppress(NeedsOwner, InUse):
                return _adopted_ledger(config, trust, source)


class Client:
    """It computes on the calling thread. gRPC's own threads keep the connection alive.

    If it is given the `path` that `config` came from, it follows the policy in that file.
    """

    def __init__(self, config: ClientConfig, path: Path | None = None) -> None:
        self._config, self._path, self._content = config, path, b""
        self._trust = trust = Trust(config, "client")
        self._source = source = TableSource(config.data)
        self.ledger = _await_ledger(config, trust, source)
        self._metrics = ClientMetrics(self.ledger, trust)
        name = trust.credentials.identity.name
        self.gate = Gate(
            name, config.policy, self.ledger, lambda: trust.roster, source, self._metrics
        )
        self._stop = threading.Event()
        self._joined = False
        # Held from a request's arrival to its release time. What others can see waits for it.
        self._computing = threading.Lock()
        self._leave: Callable[[str], None] = lambda _: None
        self._outdated: Callable[[], bool] = lambda: False

    def stop(self) -> None:
        self._stop.set()
        self._leave("stopping")

    def run(self) -> None:
        noise.sampler()  # now, so that the first private round is not the one to load it
        log.info("client started", name=self.gate.keys.party.name, budget=str(self.ledger.standing))
        for work in (self._watch, self._follow_data, self.gate.pool.refill):
            threading.Thread(target=work, daemon=True).start()
        metrics = partial(generate_latest, self._metrics.registry)
        monitor = relaying(self._config.monitor, metrics, lambda: self._joined, self._computing)
        with closing(self.ledger), closing(self.gate.pool), monitor:
            try:
                self._keep_joining()
            finally:
                self._stop.set()

    def _follow_policy(self) -> None:
        """A policy that cannot be read or recorded leaves the last one in force."""
        if self._path is None:
            return
        try:
            if (content := self._path.read_bytes()) == self._content:
                return
            policy = load(self._path, ClientConfig).policy
            if policy != self._config.policy:
                with self._computing:
                    self.gate.adopt(policy, self._source.person_column)
                self._config = replace(self._config, policy=policy)
                log.info("policy reloaded", budget=str(self.ledger.standing))
            self._content = content
        except (FedxaiError, OSError, sqlite3.Error) as error:
            log.error(f"the old policy stays in force: {error}")

    def _follow_data(self) -> None:
        """By the client's own clock, so that no request can cause or time a read."""
        while not self._stop.wait(REFRESH_SECONDS):
            self._source.refresh()

    def _lacks_data(self) -> bool:
        """An open job goes on with the rows that it began with."""
        try:
            self._source.current()
        except UnusableData:
            return not self.gate.busy
        return False

    def _watch(self) -> None:
        while not self._stop.wait(REFRESH_SECONDS):
            self._trust.refresh()
            self._follow_policy()
            # Not amid a long computation: it could not dial again, and would be missed.
            reason = "data" if self._lacks_data() else "renewing" if self._outdated() else ""
            if reason and self._computing.acquire(timeout=REFRESH_SECONDS):
                self._leave(reason)
                self._computing.release()

    def _keep_joining(self) -> None:
        pause, last_problem = _FIRST_PAUSE, ""
        while not self._stop.is_set():
            problem, began = "the aggregator ended the stream", time.monotonic()
            try:
                if not self.gate.busy:
                    self._source.current()
                with dial(self._config, self._trust) as channel:
                    self._take_part(channel)
            except grpc.RpcError as error:
                problem = explain(error, self._config)
            except (FedxaiError, UnusableData) as error:
                problem = str(error)
            if self._joined and time.monotonic() - began > 1:
                pause, last_problem = _FIRST_PAUSE, ""
            self._set_joined(False)
            if problem != last_problem and not self._stop.is_set():
                log.warning("not connected", why=problem)
            self._stop.wait(pause * random.uniform(0.5, 1))
            pause, last_problem = min(pause * 1.5, _LONGEST_PAUSE), problem

    def _set_joined(self, joined: bool) -> None:
        self._joined = joined
        self._metrics.connected(joined)

    def _sent(self, outbox: SimpleQueue[Iterable[pb.Reply] | None]) -> Iterator[pb.Reply]:
        while (replies := outbox.get()) is not None:
            for reply in replies:
                self._metrics.carried("sent", reply.ByteSize())
                yield reply

    def _take_part(self, channel: grpc.Channel) -> None:
        trust, began, nonce = self._trust, time.time(), os.urandom(32)
        credentials, authorities = trust.credentials, trust.roster.ca_bundle("aggregator")
        key = pack(self.gate.keys.announce(credentials, began))
        head, offer = self.ledger.head.data, pack(self._source.offer)
        hello = pb.Hello(protocol=PROTOCOL, signed_key=key, nonce=nonce, head=head, offer=offer)
        outbox: SimpleQueue[Iterable[pb.Reply] | None] = SimpleQueue()
        outbox.put([pb.Reply(hello=hello)])
        requests, ended = FederationStub(channel).Join(self._sent(outbox)), threading.Event()
        requests.add_done_callback(lambda _: ended.set())

        def leave(reason: str) -> None:
            if self._joined:
                outbox.put([pb.Reply(farewell=reason)])
                ended.wait(_FAREWELL_SECONDS)
            requests.cancel()

        self._leave = leave
        self._outdated = lambda: (
            trust.credentials is not credentials
            or trust.roster.ca_bundle("aggregator") != authorities
            or time.time() - began > (KEY_SECONDS / 2 if self._joined else _WELCOME_SECONDS)
        )
        try:
            if not self._stop.is_set():
                for replies in self._replies(requests, welcome_for(nonce, credentials.certificate)):
                    outbox.put(replies)
        except (UnusableData, SystemExit) as error:
            leave("data" if isinstance(error, UnusableData) else "stopping")
            raise
        finally:
            outbox.put(None)
            requests.cancel()

    def _replies(
        self, requests: Iterator[pb.Request], welcome: bytes
    ) -> Iterator[Iterable[pb.Reply]]:
        """TLS shows only that the host's name is right. The welcome shows the role as well."""
        proof = unpack(next(requests, pb.Request()).welcome.proof, Signed, "the welcome")
        self._trust.roster.verify(proof, "welcome", "aggregator", time.time())
        require(proof.body == welcome, "the aggregator's welcome was meant for another stream")
        certificate = load_certificate(proof.certificate)
        self._set_joined(True)
        log.info("joined", aggregator=self._config.aggregator)
        responder = Responder(self.gate, self.ledger, self._metrics, self._trust)
        roster, until = None, 0.0
        for request in requests:
            if roster is not self._trust.roster or time.time() > until:
                roster = self._trust.roster
                until = roster.identify(certificate, ["aggregator"], time.time()).until
            self._metrics.carried("received", request.ByteSize())
            with self._computing:
                replies = responder.respond(request)
            yield replies
