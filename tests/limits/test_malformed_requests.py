"""Whatever a request holds, it gets an answer or one clear line, and the server is unharmed."""

import random
from collections import Counter

import grpc
import pytest
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from lockyard.v1 import common_pb2, lock_pb2
from tests.harness.rpc import METHODS, error_of, fails
from tests.harness.server import Server
from tests.harness.waiting import DEFAULT_TIMEOUT_S
from tests.limits.malformed import fill, mutate

_ROUNDS = 100
_BYTES = [bytes([number]) for number in range(256)]


@pytest.fixture(scope="module")
def target(database):
    with Server(database.create_schema()) as server:
        yield server


@pytest.fixture
def rpc(target, connect):
    rpc = connect(target)
    for pool, resources, settings in (
        ("slots", [], {"max_size": 1000}),
        ("things", [{"name": "a"}, {"name": "b"}], {}),
    ):
        rpc.pools.DeletePool.start(pool=pool, force=True).code()
        rpc.configure(pool, resources, **settings)
    yield rpc
    assert target.running
    assert "level='error'" not in target.log()


def cut_wait_short(request):
    if "timeout" in request.DESCRIPTOR.fields_by_name:
        waits_long = 0 < request.timeout.seconds < 2**32 or 0 < request.timeout.nanos < 10**9
        if waits_long or not request.HasField("timeout"):
            request.timeout.FromMilliseconds(1)
    return request


def malformed(chance, kind):
    """A request with odd fields or damaged bytes, or None for bytes that are no request."""
    # Otherwise the order of a map's entries, and so what is damaged, differs from run to run.
    data = fill(chance, kind()).SerializeToString(deterministic=True)
    if chance.random() < 0.3:
        data = mutate(chance, data, _BYTES)
    try:
        return kind.FromString(data), data
    except DecodeError:
        return None, data


def check(error):
    assert error.reason not in (common_pb2.REASON_UNSPECIFIED, common_pb2.REASON_UNAVAILABLE), error
    assert error.message
    assert error.message.isprintable()
    return common_pb2.Reason.Name(error.reason)


@pytest.mark.parametrize("path", [path for path in METHODS if path != "LockService/Stream"])
def test_a_malformed_request_gets_a_clear_answer(path, rpc):
    chance, kind = random.Random(path), GetMessageClass(METHODS[path].input_type)
    call, seen = rpc.channel.unary_stream(f"/lockyard.v1.{path}"), Counter()
    for _ in range(_ROUNDS):
        request, data = malformed(chance, kind)
        if request is not None:
            data = cut_wait_short(request).SerializeToString()
        try:
            next(call(data, timeout=DEFAULT_TIMEOUT_S))
            answer = "OK"
        except grpc.RpcError as failure:
            answer = check(error_of(failure))
        assert request is not None or answer == "REASON_INVALID_ARGUMENT"
        seen[answer] += 1
    # Some were turned away at the door, and some got as far as the rules.
    assert 0 < seen["REASON_INVALID_ARGUMENT"] < _ROUNDS


@pytest.mark.parametrize("seed", range(3))
def test_each_malformed_call_on_a_stream_gets_one_clear_result(seed, rpc):
    chance, stream = random.Random(seed), rpc.stream()
    kinds = lock_pb2.Call.DESCRIPTOR.oneofs_by_name["request"].fields
    for _ in range(20):
        calls = [{}]
        for kind in chance.choices(kinds, k=50):
            request, _ = malformed(chance, GetMessageClass(kind.message_type))
            if request is not None:
                calls.append({kind.name: cut_wait_short(request)})
        for result in stream.ask(*calls):
            assert result.WhichOneof("response")
            assert not result.HasField("error") or check(result.error)


@pytest.mark.parametrize("data", [b"\xff", b"\n\x05ab", b"\n\x05\x12\x03\n\x01\xff"])
def test_a_frame_that_cannot_be_decoded_ends_its_stream(data, rpc):
    stream = rpc.stream()
    stream.send_bytes(data)
    with fails("INVALID_ARGUMENT", "no StreamRequest"):
        next(stream.call)
