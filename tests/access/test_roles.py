"""Every RPC and every call on the stream: with each role, beyond a prefix, and without a key."""

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from lockyard.v1 import common_pb2, lock_pb2
from tests.access.keys import secret
from tests.harness.rpc import METHODS, SERVICES, WRITE, error_of, outcome
from tests.harness.waiting import DEFAULT_TIMEOUT_S

ROLES = ("observe", "use", "administer")
LEASE = {"lease_id": "unknown"}

# The least role, a request about a name that is new, and the answer to one who is let in.
RPCS = {
    "LockService/Acquire": ("use", lambda n: {"name": n}, "OK"),
    "LockService/Renew": ("use", lambda n: {"name": n, **LEASE}, "LEASE_LOST"),
    "LockService/Release": ("use", lambda n: {"name": n, **LEASE}, "LEASE_LOST"),
    "LockService/Convert": ("use", lambda n: {"name": n, "mode": WRITE, **LEASE}, "LEASE_LOST"),
    "LockService/Get": ("observe", lambda n: {"name": n}, "OK"),
    "LockService/List": ("observe", lambda n: {"prefix": n}, "OK"),
    "LockService/Watch": ("observe", lambda n: {"name": n}, "OK"),
    "LockService/Poll": ("observe", lambda n: {"watch": {"name": n}}, "OK"),
    "LockService/CheckToken": ("observe", lambda n: {"name": n}, "OK"),
    "LockService/Revoke": ("administer", lambda n: {"name": n, "reason": "why"}, "OK"),
    "LockService/History": ("observe", lambda n: {"name": n}, "OK"),
    "LockService/Stream": ("observe", lambda n: {}, "OK"),
    "PoolService/Checkout": ("use", lambda n: {"pool": n}, "NOT_FOUND"),
    "PoolService/Renew": ("use", lambda n: {"pool": n, **LEASE}, "LEASE_LOST"),
    "PoolService/Return": ("use", lambda n: {"pool": n, **LEASE}, "LEASE_LOST"),
    "PoolService/Tend": ("administer", lambda n: {"pool": n, "jobs": ["JOB_CHECK"]}, "NOT_FOUND"),
    "PoolService/Configure": ("administer", lambda n: {"pools": [{"name": n}]}, "OK"),
    "PoolService/UpdateResource": (
        "administer",
        lambda n: {"pool": n, "resource": "r", "action": "ACTION_DRAIN"},
        "NOT_FOUND",
    ),
    "PoolService/DeletePool": ("administer", lambda n: {"pool": n}, "NOT_FOUND"),
    "PoolService/GetPool": ("observe", lambda n: {"pool": n}, "NOT_FOUND"),
    "PoolService/ListPools": ("observe", lambda n: {"prefix": n}, "OK"),
}
# A call on the stream is treated as the RPC that takes the same request.
RPC_OF_REQUEST = {method.input_type: rpc for rpc, method in METHODS.items()}
KINDS = {
    field.name: RPC_OF_REQUEST[field.message_type]
    for field in lock_pb2.Call.DESCRIPTOR.oneofs_by_name["request"].fields
}


def attempt(rpc, path, fields, metadata=None):
    """The reason of the failure, or OK, or the status if that says more."""
    method = METHODS[path]
    request = GetMessageClass(method.input_type)(**fields).SerializeToString()
    options = {"metadata": metadata or rpc.metadata, "timeout": DEFAULT_TIMEOUT_S}
    try:
        # On the wire, every kind of call is a stream.
        next(rpc.channel.stream_stream(f"/lockyard.v1.{path}")(iter([request]), **options))
    except grpc.RpcError as failure:
        reason = common_pb2.Reason.Name(error_of(failure).reason).removeprefix("REASON_")
        if reason == "PERMISSION_DENIED":
            return failure.code().name
        return reason
    return "OK"


def expected(path, role):
    least, _, answer = RPCS[path]
    return answer if ROLES.index(role) >= ROLES.index(least) else "PERMISSION_DENIED"


def test_the_table_has_every_rpc_that_the_server_offers(guarded, connect):
    assert RPCS.keys() == METHODS.keys()
    reflection = reflection_pb2_grpc.ServerReflectionStub(connect(guarded).channel)
    ask = reflection_pb2.ServerReflectionRequest(list_services="")
    listed = next(reflection.ServerReflectionInfo(iter([ask]))).list_services_response.service
    assert {service.name for service in listed} == {
        *(service.full_name for service in SERVICES),
        "grpc.health.v1.Health",
        "grpc.reflection.v1alpha.ServerReflection",
    }


@pytest.mark.parametrize("path", METHODS)
def test_an_rpc_needs_a_key_with_its_role_and_its_name(path, guarded, connect, holder_of, name):
    _, request, answer = RPCS[path]
    for key in (None, "not-a-key"):
        assert attempt(connect(guarded, key), path, request(name)) == "UNAUTHENTICATED"
    for role in ROLES:
        assert attempt(holder_of(role), path, request(f"{name}/{role}")) == expected(path, role)
    team = holder_of("team")
    assert attempt(team, path, request(f"team/a/{name}")) == answer
    if request(name):
        for outside in (name, "team/ab", "Team/a/x"):
            assert attempt(team, path, request(outside)) == "PERMISSION_DENIED"


@pytest.mark.parametrize("kind", KINDS)
def test_each_call_on_a_stream_needs_its_role_and_its_name(kind, holder_of, name):
    _, request, answer = RPCS[KINDS[kind]]
    for role in ROLES:
        (result,) = holder_of(role).stream().ask({kind: request(f"{name}/{role}")})
        assert outcome(result) == expected(KINDS[kind], role)
    names = (f"team/a/{name}", name, f"team/b/{name}")
    results = holder_of("team").stream().ask(*({kind: request(each)} for each in names))
    assert list(map(outcome, results)) == [answer, "PERMISSION_DENIED", answer]


def test_a_denied_request_changes_nothing(holder_of, name):
    for key in ("observe", "team"):
        assert attempt(holder_of(key), "LockService/Acquire", {"name": name}) == "PERMISSION_DENIED"
    assert holder_of("observe").holders(name) == []


@pytest.mark.parametrize(
    ("values", "answer"),
    [
        (["bearer  KEY"], "OK"),
        (["KEY"], "UNAUTHENTICATED"),
        (["Bearer"], "UNAUTHENTICATED"),
        (["Basic KEY"], "UNAUTHENTICATED"),
        (["Bearer KEY KEY"], "UNAUTHENTICATED"),
        (["Bearer KEY", "Bearer other"], "UNAUTHENTICATED"),
    ],
)
def test_the_key_comes_once_as_a_bearer_token(values, answer, guarded, connect):
    metadata = [("authorization", value.replace("KEY", secret("use"))) for value in values]
    assert attempt(connect(guarded), "LockService/Get", {"name": "x"}, metadata) == answer


def test_health_and_http_need_no_key_and_show_no_locks(guarded, connect, holder_of, name):
    holder_of("use").acquire(name, owner="somebody")
    answer = health_pb2_grpc.HealthStub(connect(guarded).channel).Check(
        health_pb2.HealthCheckRequest()
    )
    assert answer.status == health_pb2.HealthCheckResponse.SERVING
    for path in ("/metrics", "/healthz", "/readyz"):
        status, text = guarded.get(path)
        assert status == 200
        assert not any(word in text for word in (name, "somebody", "s3cret"))
