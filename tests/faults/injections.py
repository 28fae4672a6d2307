"""Faults that the launcher puts into a service before it starts. The product has no hooks."""

import itertools
import json
import os
import pkgutil
import random
import signal
import sqlite3
import sys
import time
from pathlib import Path

from fedxai_core.codec import digest
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.gate import Gate
from fedxai_services.client.responder import Responder
from fedxai_services.client.service import Client


def _attribute(target):
    path, _, name = target.rpartition(".")
    return pkgutil.resolve_name(path), name


def _around(target, when, act):
    """Calls `act` with the call's number, before or after each call of "module:Owner.name"."""
    owner, name = _attribute(target)
    original, calls = getattr(owner, name), itertools.count(1)

    def wrapped(*arguments, **options):
        number = next(calls)
        if when == "before":
            act(number)
        result = original(*arguments, **options)
        if when == "after":
            act(number)
        return result

    setattr(owner, name, wrapped)


def _kill():
    os.kill(os.getpid(), signal.SIGKILL)


def die(target, when, nth):
    _around(target, when, lambda number: number == nth and _kill())


def die_closing(when):
    """At the close that ends a job. A client may also hear one with no job open, when it joins."""
    close = Gate.close

    def closing(gate, model):
        ending = gate._ledger.account is not None
        if not ending or when == "after":
            close(gate, model)
        if ending:
            _kill()

    Gate.close = closing


def hold(target, nth, flag):
    """Makes the file `flag` at that call, and goes on once the test has removed it."""

    def wait(number):
        if number == nth:
            Path(flag).touch()
            while Path(flag).exists():
                time.sleep(0.01)

    _around(target, "before", wait)


def toil(target, flag):
    """Makes the file `flag`, and repeats the call until the test has removed it."""
    owner, name = _attribute(target)
    original = getattr(owner, name)

    def toiling(*arguments):
        Path(flag).touch()
        while Path(flag).exists():
            result = original(*arguments)
        return result

    setattr(owner, name, toiling)


def flaky(seed, odds):
    """Dies in one round out of `odds`: while computing, or with its answer charged and unsent."""
    chance = random.Random(seed)

    def perhaps(_):
        if chance.randrange(2 * odds) == 0:
            _kill()

    _around("fedxai_security.gate:Gate.prepare", "after", perhaps)
    _around("fedxai_security.gate:Gate.answer", "after", perhaps)


def fail(target, nths, as_damage=False):
    def perhaps(number):
        if number in nths:
            raise sqlite3.DatabaseError("malformed") if as_damage else MemoryError

    _around(target, "before", perhaps)


def assign(target, value):
    setattr(*_attribute(target), value)


def skew(seconds):
    true = time.time
    time.time = lambda: true() + seconds
    Gate.__init__.__defaults__ = (time.time, *Gate.__init__.__defaults__[1:])


def uninstall(module):
    sys.modules[module] = None


def upgrade():
    """As a release would whose learner asks something else in the third round."""
    from dataclasses import replace

    from fedxai_core.learning import job
    from fedxai_core.queries.count import Count

    learn = job.learn

    def changed(spec, context):
        learner = learn(spec, context)
        ask = learner.send((yield next(learner)))
        yield replace(learner.send((yield ask)), query=Count())

    job.learn = changed


def witness(path):
    """Records every answer that the gate lets out, whether or not it is then sent."""
    answer = Gate.answer

    def recorded(gate, view, query=None):
        words = answer(gate, view, query)
        seen = gate.keys.party.key, view, digest(words.data)
        with open(path, "a") as file:
            print(json.dumps([part.hex() for part in seen]), file=file)
        return words

    Gate.answer = recorded


def _chunks(kind, replies):
    first, *rest = replies
    if kind == "repeated":
        return [first, first, *rest, *replies]
    if kind == "reordered":
        return [*rest, first]
    if kind == "unfinished":
        return [first, *rest[:-1]]
    if kind == "short":
        first.answer.data = first.answer.data[:-1]
    if kind == "flipped":
        rest[-1].answer.data = bytes(byte ^ 1 for byte in rest[-1].answer.data)
    return [first, *rest]


def garble(kind, times):
    """Mangles the chunks of that many long answers."""
    respond, left = Responder.respond, iter(range(times))

    def garbled(responder, request):
        replies = list(respond(responder, request))
        mangle = len(replies) > 1 and next(left, None) is not None
        return _chunks(kind, replies) if mangle else replies

    Responder.respond = garbled


def babble(seed):
    """Follows each request with a flood of messages that make little or no sense."""
    chance, respond = random.Random(seed), Responder.respond

    def nonsense(request, true):
        noise = chance.randbytes(chance.choice([0, 1, 8, 100, 9000]))
        number = chance.choice([request.id] * 5 + [0, 1, 2**64 - 1])
        receipts = chance.choice([[], [noise], [b""] * 300, [r[:-1] for r in true.receipts]])
        body = chance.choice(
            [
                {},
                {"hello": pb.Hello(head=noise)},
                {"done": pb.Done(rho_spent=float("nan"))},
                {"answer": pb.Chunk(offset=chance.choice([0, 1, 2**63]), data=noise)},
                {"refusal": pb.Refusal(reason=noise.hex(), message="\x1b[2J\n" * 9000)},
            ]
        )
        return pb.Reply(id=number, receipts=receipts, **body)

    def babbling(responder, request):
        replies = list(respond(responder, request))
        if not request.HasField("round"):
            return replies
        return itertools.repeat(nonsense(request, replies[0]), 5000)

    Responder.respond = babbling


def flood():
    """Sends its true reply again and again, without end."""
    sent = Client._sent

    def flooding(client, outbox):
        for reply in sent(client, outbox):
            yield from itertools.repeat(reply) if reply.HasField("answer") else [reply]

    Client._sent = flooding
