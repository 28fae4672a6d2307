"""Who gets in, over real gRPC and TLS."""

import time
from datetime import UTC, datetime, timedelta

import grpc
import pytest

from fedxai_core import limits
from fedxai_core.codec import pack, to_json
from fedxai_proto import PROTOCOL
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_proto.v1.fedxai_pb2_grpc import FederationStub, JobsStub
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Credentials, Identity
from fedxai_security.secure_sum.keys import KeyRing
from fedxai_services.client import service
from fedxai_services.simulation.local import FEDERATION
from tests.security.harness import PRIVATE, some_rows
from tests.services.federations import (
    aggregator_thread,
    client_threads,
    eventually,
    federation_of,
    in_threads,
)

DENIED, UNAVAILABLE = grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAVAILABLE
SUBMISSION = pb.Submission(spec=to_json(PRIVATE).decode())
CALLS = {
    "Submit": SUBMISSION,
    "Plan": SUBMISSION,
    "Cancel": pb.JobName(name="x"),
    "Get": pb.JobName(name="x"),
    "List": pb.ListRequest(),
    "Watch": pb.JobName(name="x"),
    "GetModel": pb.JobName(),
    "ExportAudit": pb.ExportRequest(),
    "GetServed": pb.ModelName(),
    "Promote": pb.Promotion(job="x"),
    "Withdraw": pb.Promotion(),
    "Prune": pb.PruneRequest(keep=1),
}


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    federation = federation_of(tmp_path_factory.mktemp("access"), [some_rows(20)] * 3)
    with aggregator_thread(federation):
        with channel(federation, issue(federation, "operator")) as ready:
            grpc.channel_ready_future(ready).result(60)
        yield federation


def issue(federation, role, name=None, ca=None, **dates):
    return pki.issue(ca or federation.ca, Identity(FEDERATION, role, name or role), **dates)


def channel(federation, pair):
    own = (pair.key, pair.public) if pair else ()
    credentials = grpc.ssl_channel_credentials(federation.ca.public, *own)
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.secure_channel(federation.address, credentials, options)


def outcome(call, request):
    try:
        reply = call(request, timeout=30)
        if isinstance(reply, grpc.Call):
            list(reply)
    except grpc.RpcError as error:
        return error.code(), error.details()
    return grpc.StatusCode.OK, ""


def describe(link):
    return outcome(FederationStub(link).Describe, pb.DescribeRequest())


def test_a_member_gets_in(federation):
    with channel(federation, issue(federation, "auditor")) as link:
        assert describe(link)[0] == grpc.StatusCode.OK


@pytest.mark.parametrize("case", ["none", "foreign", "expired"])
def test_the_handshake_refuses(federation, case):
    pair = {
        "none": None,
        "foreign": issue(federation, "operator", ca=pki.new_ca()),
        "expired": issue(federation, "operator", now=datetime.now(UTC) - timedelta(days=100)),
    }[case]
    with channel(federation, pair) as link:
        assert describe(link)[0] == UNAVAILABLE


def test_a_name_off_the_roster_is_refused(federation):
    with channel(federation, issue(federation, "operator", "stranger")) as link:
        assert describe(link) == (DENIED, "the operator 'stranger' is not on the roster")


def test_every_call_is_covered():
    assert set(CALLS) == set(pb.DESCRIPTOR.services_by_name["Jobs"].methods_by_name)


@pytest.mark.parametrize("call", CALLS)
def test_a_client_cannot_use_jobs(federation, call):
    with channel(federation, issue(federation, "client", "c0")) as link:
        code, details = outcome(getattr(JobsStub(link), call), CALLS[call])
    assert code == DENIED and "has the role client" in details


@pytest.mark.parametrize("call", CALLS)
def test_an_auditor_can_only_read(federation, call):
    with channel(federation, issue(federation, "auditor")) as link:
        code, _ = outcome(getattr(JobsStub(link), call), CALLS[call])
    assert (code == DENIED) == (
        call in ("Submit", "Plan", "Cancel", "Promote", "Withdraw", "Prune")
    )


@pytest.mark.parametrize(
    ("call", "name", "message"),
    [("Get", "x", "there is no job named 'x'"), ("GetModel", "", "no job has succeeded yet")],
)
def test_what_is_not_there_is_named(federation, call, name, message):
    with channel(federation, issue(federation, "auditor")) as link:
        found = outcome(getattr(JobsStub(link), call), pb.JobName(name=name))
    assert found == (grpc.StatusCode.NOT_FOUND, message)


def test_an_operator_cannot_join(federation):
    with channel(federation, issue(federation, "operator")) as link:
        assert outcome(FederationStub(link).Join, iter([pb.Reply()]))[0] == DENIED


def test_a_client_cannot_join_with_anothers_key(federation):
    other = Credentials(*issue(federation, "client", "c1"))
    key = pack(KeyRing("c1").announce(other, time.time()))
    hello = pb.Hello(protocol=PROTOCOL, signed_key=key, nonce=bytes(32))
    with channel(federation, issue(federation, "client", "c0")) as link:
        _, details = outcome(FederationStub(link).Join, iter([pb.Reply(hello=hello)]))
    assert details == "the key is someone else's"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "must begin with a hello"),
        ({"nonce": bytes(2**16)}, "nonce must be 32 bytes"),
        ({"signed_key": bytes(2**20)}, "signed key is too long"),
        ({"head": bytes(2**20)}, "receipt is too long"),
    ],
)
def test_a_hello_is_checked_before_anything_is_signed_or_kept(federation, change, message):
    pair = issue(federation, "client", "c0")
    key = pack(KeyRing("c0").announce(Credentials(*pair), time.time()))
    fields = {"protocol": PROTOCOL, "signed_key": key, "nonce": bytes(32)}
    first = pb.Reply(hello=change and pb.Hello(**fields | change))
    with channel(federation, pair) as link:
        assert message in outcome(FederationStub(link).Join, iter([first]))[1]


def test_a_spec_past_the_limit_is_not_parsed(federation):
    padded = pb.Submission(spec=SUBMISSION.spec + " " * 2**19)
    with channel(federation, issue(federation, "operator")) as link:
        assert "over the limit" in outcome(JobsStub(link).Submit, padded)[1]


def test_expiry_is_checked_on_a_connection_that_is_already_open(federation):
    pair = issue(federation, "operator", days=5 / 86400)
    with channel(federation, pair) as link:
        describe(link)
        eventually(lambda: time.time() > Credentials(*pair).expires + 0.1)
        code, details = describe(link)
    assert code == DENIED and "expired" in details


def test_and_on_a_watch_that_has_already_begun(federation):
    pair = issue(federation, "auditor", days=5 / 86400)
    with federation.remote() as remote, channel(federation, pair) as link:
        remote.submit(PRIVATE, "watched")
        updates = JobsStub(link).Watch(pb.JobName(name="watched"), timeout=60)
        next(updates)
        eventually(lambda: time.time() > Credentials(*pair).expires + 0.1)
        remote.cancel("watched")
        with pytest.raises(grpc.RpcError, match="expired"):
            list(updates)


def test_a_message_past_the_limit_is_not_read(federation):
    huge = pb.JobName(name="x" * limits.MESSAGE_BYTES)
    with channel(federation, issue(federation, "auditor")) as link:
        assert outcome(JobsStub(link).Get, huge)[0] == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_client_is_not_shown_the_others_budgets(tmp_path):
    federation = federation_of(tmp_path, [some_rows(20)] * 3)
    with in_threads(federation):
        for role, name in ("auditor", "auditor"), ("client", "c0"):
            with channel(federation, issue(federation, role, name)) as link:
                clients = FederationStub(link).Describe(pb.DescribeRequest(), timeout=30).clients
            assert [client.HasField("budget") for client in clients] == [role == "auditor"] * 3


def test_a_client_leaves_an_aggregator_that_is_not_the_one_on_its_roster(tmp_path, monkeypatch):
    federation = federation_of(tmp_path, [some_rows(20)] * 3)
    roster = (tmp_path / "roster.yaml").read_text()
    (tmp_path / "own.yaml").write_text(roster.replace("name: aggregator", "name: other"))
    config = federation.config("c0")
    config.write_text(config.read_text().replace("roster.yaml", "own.yaml"))
    problems = []

    class Log:
        def info(self, event, **_):
            assert event != "joined"

        def warning(self, _, why):
            problems.append(why)

    monkeypatch.setattr(service, "log", Log())
    with aggregator_thread(federation), client_threads(federation, "c0"):
        eventually(lambda: "the aggregator 'aggregator' is not on the roster" in problems)
