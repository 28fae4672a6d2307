"""The clients that are connected now, and the receipts that they bring."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from cryptography import x509

from fedxai_core.codec import pack, unpack
from fedxai_core.errors import FedxaiError, require
from fedxai_core.offer import Offer
from fedxai_proto import PROTOCOL
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.identity.chain import Sealed
from fedxai_security.identity.roster import Signed, identity_of, load_certificate
from fedxai_security.ledger.entries import Entry, read_entry
from fedxai_security.secure_sum.keys import verify_key
from fedxai_services.aggregator.metrics import Metrics
from fedxai_services.aggregator.session import Call, Session, printable
from fedxai_services.logs import log
from fedxai_services.network.greetings import FAREWELLS, welcome_for
from fedxai_services.network.transport import RECEIPT_BYTES, RECEIPTS_PER_REPLY
from fedxai_services.network.trust import Trust
from fedxai_services.storage.errors import StorageError
from fedxai_services.storage.store import Store

# How many clients send or receive a long message at once. It bounds the memory in buffers.
WINDOW = 4
# After this, a client that does not take its chunk no longer keeps the others waiting.
_TURN_SECONDS = 5

Read = Callable[[], Awaitable[object]]
Write = Callable[[pb.Request], Awaitable[None]]


class Signal:
    """Wakes whoever waits for something to have changed."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def wait(self, seconds: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._event.wait()


class Hub:
    """`why_away` tells how each client last left, or why it was last turned away."""

    def __init__(self, trust: Trust, store: Store, metrics: Metrics) -> None:
        self.trust, self._store, self._metrics = trust, store, metrics
        self.sessions: dict[str, Session] = {}
        self.left_at: dict[str, float] = {}
        self.why_away: dict[str, str] = {}
        self.heads: dict[str, Sealed[Entry]] = {}
        self.offers: dict[str, Offer] = {}
        self.changed = Signal()
        self._window = asyncio.Semaphore(WINDOW)
        for name, head in store.newest_receipts().items():
            self._note(name, head)

    def _note(self, name: str, head: Sealed[Entry]) -> None:
        known = self.heads.get(name)
        if (
            not known
            or known.link.chain != head.link.chain
            or known.link.sequence < head.link.sequence
        ):
            self.heads[name] = head
            self._metrics.standing(name, head.link.record.standing)

    def _receipt(self, name: str, data: bytes) -> Sealed[Entry]:
        require(len(data) <= RECEIPT_BYTES, "a receipt is too long")
        receipt = read_entry(data)
        signer = identity_of(load_certificate(receipt.signed.certificate))
        require(signer.name == name, f"its ledger is that of {signer.name!r}")
        return receipt

    def admit(self, certificate: x509.Certificate, hello: pb.Hello) -> Session:
        try:
            return self._admit(certificate, hello)
        except FedxaiError as error:
            name, why = identity_of(certificate).name, printable(str(error))
            if self.why_away.get(name) != why:
                log.warning("client turned away", client=name, why=why)
            self.why_away[name] = why
            raise

    def _admit(self, certificate: x509.Certificate, hello: pb.Hello) -> Session:
        require(
            hello.protocol == PROTOCOL,
            f"the client speaks protocol {hello.protocol} and the aggregator {PROTOCOL}: "
            "run the same release of fedxai on both",
        )
        require(len(hello.signed_key) <= RECEIPT_BYTES, "the signed key is too long")
        require(len(hello.nonce) == 32, "the nonce must be 32 bytes")
        signed = unpack(hello.signed_key, Signed, "the signed key")
        (name, key, _), _ = verify_key(signed, self.trust.roster, time.time())
        require(load_certificate(signed.certificate) == certificate, "the key is someone else's")
        head = self._receipt(name, hello.head)
        offer = unpack(hello.offer, Offer, "its offer")
        if (old := self.sessions.get(name)) is not None:
            require(old.key == key, f"another process is connected as {name!r}")
            old.end("it connected again")
        session = self.sessions[name] = Session(name, certificate, signed, key, head.link.chain)
        session.receipts = self._store.last_receipt(name, session.chain)
        self._note(name, head)
        self.offers[name] = offer
        self._metrics.joined(name, certificate)
        self.changed.fire()
        log.info("client joined", client=name)
        return session

    async def serve(
        self,
        session: Session,
        nonce: bytes,
        read: Read,
        write: Write,
    ) -> str:
        """Carries a session's messages until it ends, and returns why it did."""
        tasks = []
        try:
            proof = pack(
                self.trust.credentials.sign("welcome", welcome_for(nonce, session.certificate))
            )
            await write(pb.Request(welcome=pb.Welcome(proof=proof)))
            for work in (self._read(session, read), self._write(session, write)):
                tasks.append(task := asyncio.create_task(work))
                task.add_done_callback(lambda done: self._task_ended(session, done))
            return await asyncio.shield(session.ended)
        finally:
            self.drop(session, "the connection was lost")
            for task in tasks:
                task.cancel()

    def _task_ended(self, session: Session, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        broke = isinstance(error, FedxaiError)
        self.drop(session, printable(str(error)) if broke else "the stream ended")

    def drop(self, session: Session, why: str, reason: str = "lost") -> None:
        """`reason` is the client's own farewell, if it gave one."""
        session.end(why)
        if self.sessions.get(session.name) is session:
            del self.sessions[session.name]
            self.left_at[session.name], self.why_away[session.name] = time.monotonic(), why
            self._metrics.left(session.name, reason)
            self.changed.fire()
            log.warning("client left", client=session.name, why=why)

    def sweep(self) -> None:
        """TLS checks nothing after the handshake, so idle streams are checked from here."""
        for session in list(self.sessions.values()):
            try:
                self.trust.roster.identify(session.certificate, ["client"], time.time())
            except FedxaiError as error:
                self.drop(session, str(error))
        self.changed.fire()

    async def _read(self, session: Session, read: Read) -> None:
        roster, until = None, 0.0
        while isinstance(reply := await read(), pb.Reply):
            if roster is not self.trust.roster or time.time() > until:
                roster = self.trust.roster
                until = roster.identify(session.certificate, ["client"], time.time()).until
            self._metrics.carried("received", reply.ByteSize())
            if reply.HasField("farewell"):
                require(reply.farewell in FAREWELLS, "it left for a reason that is not on the list")
                return self.drop(session, FAREWELLS[reply.farewell], reply.farewell)
            # Once a call, or a client could keep the aggregator checking signatures for ever.
            if session.deliver(reply) and reply.receipts:
                self._keep_receipts(session, reply)
            del reply  # or every idle stream would keep its last chunk

    def _keep_receipts(self, session: Session, reply: pb.Reply) -> None:
        require(len(reply.receipts) <= RECEIPTS_PER_REPLY, "it sent too many receipts at once")
        receipts = [self._receipt(session.name, data) for data in reply.receipts]
        require(all(r.link.chain == session.chain for r in receipts), "it mixes two ledgers")
        self._note(session.name, receipts[-1])
        try:
            self._store.add_receipts(session.name, receipts)
        except StorageError as error:
            log.error(f"cannot store receipts, and will ask for them again: {error}")
        else:
            session.receipts = receipts[-1].link.sequence

    async def _write(self, session: Session, write: Write) -> None:
        while True:
            call = await session.outbox.get()
            call.requests = iter(call.requests)
            send = self._send_in_turn if call.long else self._send
            while await send(session, call, write):
                pass

    async def _send(self, session: Session, call: Call, write: Write) -> bool:
        """Sends the call's next message, if it has one left."""
        request = next(iter(call.requests), None)
        if request is None:
            return False
        request.id, request.receipts = call.number, session.receipts
        self._metrics.carried("sent", request.ByteSize())
        await write(request)
        return True

    async def _send_in_turn(self, session: Session, call: Call, write: Write) -> bool:
        """Sends the call's messages for as long as the client takes them promptly."""
        async with asyncio.TaskGroup() as tasks, self._window:
            prompt = True
            while prompt:
                sending = tasks.create_task(self._send(session, call, write))
                await asyncio.wait([sending], timeout=_TURN_SECONDS)
                prompt = sending.done() and sending.result()
        return sending.result()
