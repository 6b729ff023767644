"""What callers can leave with the server is bounded, with a token or without."""

import contextlib
import queue

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support import Team, eventually
from teletensor_protocol.v1 import service_pb2 as pb

HEALTH = "/grpc.health.v1.Health"
SERVING = health_pb2.HealthCheckResponse.SERVING


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with Team(tmp_path_factory.mktemp("calls"), "--max-contexts", "2") as running:
        yield running


@contextlib.contextmanager
def unfinished(team, method, count, metadata=()):
    """Calls that have yet to send their requests."""
    never = queue.SimpleQueue()
    start = team.channel.stream_stream(method)
    calls = [start(iter(never.get, None), metadata=metadata, timeout=60) for _ in range(count)]
    try:
        yield calls
    finally:
        for call in calls:
            call.cancel()
            never.put(None)


def code_of(work):
    try:
        work()
    except grpc.RpcError as error:
        return error.code()
    return StatusCode.OK


def test_a_user_has_only_so_many_calls_sending(team):
    def ask(user):
        return code_of(lambda: team.call(user, "ListContexts", pb.Empty()))

    method = "/teletensor.v1.Teletensor/Upload"
    with unfinished(team, method, 2 * 2 + 256 + 3, team.metadata_of("alice")) as calls:
        assert eventually(lambda: sum(x.done() for x in calls) == 3)
        assert (ask("alice"), ask("bob")) == (StatusCode.RESOURCE_EXHAUSTED, StatusCode.OK)
    assert eventually(lambda: ask("alice") is StatusCode.OK)


def test_a_plain_call_has_one_request(team):
    call = team.channel.stream_stream("/teletensor.v1.Teletensor/ListContexts")
    answers = call(iter([b"", b""]), 30, team.metadata_of("bob"))
    assert code_of(lambda: list(answers)) is StatusCode.INVALID_ARGUMENT


def test_few_health_checks_are_read_at_once_and_the_rest_are_still_answered(team):
    stub, request = health_pb2_grpc.HealthStub(team.channel), health_pb2.HealthCheckRequest
    with unfinished(team, f"{HEALTH}/Watch", 10) as calls:
        assert eventually(lambda: sum(x.done() for x in calls) >= 6)
        assert sum(x.done() and x.code() is StatusCode.UNAVAILABLE for x in calls) == 6
        assert stub.Check(request(), 30).status == SERVING
    unknown = request(service="other")
    assert eventually(lambda: code_of(lambda: stub.Check(unknown, 30)) is StatusCode.NOT_FOUND)
    watches = []
    for _ in range(10):
        watches.append(stub.Watch(request(), 30))
        assert next(watches[-1]).status == SERVING


@pytest.mark.parametrize("method", ["Check", "Watch"])
@pytest.mark.parametrize("requests", [[], [b"", b""], [b"\xff"], [b"\n\x00" * 600]])
def test_a_health_check_is_one_short_request(team, method, requests):
    call = team.channel.stream_stream(f"{HEALTH}/{method}")
    assert code_of(lambda: list(call(iter(requests), 30))) is StatusCode.INVALID_ARGUMENT
