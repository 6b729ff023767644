"""Each limit refuses by name, harms nothing that was there, and frees up again."""

import contextlib
import gc
import queue
import re
import resource

import numpy as np
import pytest
from grpc import StatusCode

import teletensor as tt
from support import (
    Team,
    assert_matches,
    endless_loop,
    eventually,
    fails,
    read_page,
    refused_start,
)
from teletensor_protocol import PROTOCOL_VERSION, literals
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.runtime.limits import Limits

MIB = 1 << 20
FLAGS = {
    "memory-limit": "24MiB",
    "user-memory-limit": "16MiB",
    "checkpoint-limit": "1MiB",
    "spill-limit": 0,
    "max-contexts": 4,
    "max-handles": 100,
    "max-functions": 5,
    "max-function-nodes": 200,
    "max-call-depth": 3,
    "max-rank": 4,
    "max-message-size": "4MiB",
    "max-queued-ops": 400,
}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("limits"), tmp_path_factory.mktemp("files")
    np.save(files / "deep.npy", np.zeros((1,) * 5))
    np.savez(files / "many.npz", *range(101))
    flags = [f"--{name}={value}" for name, value in FLAGS.items()]
    with Team(folder, *flags, "--state-dir", str(folder), "--root", f"r={files}") as running:
        yield running


@pytest.fixture
def alice(team):
    with team.connect("alice") as context:
        yield context

    def held():
        user = team.status_of("alice")
        return user.memory_used + user.handles + user.functions + user.queued_ops

    assert eventually(lambda: held() == 0), team.status_of("alice")


@contextlib.contextmanager
def refused(flag):
    with pytest.raises(tt.Error, match=f"--{flag}") as caught:
        yield caught
    assert caught.value.code is StatusCode.RESOURCE_EXHAUSTED


def chain(length):
    builder = tt.FunctionBuilder("chain")
    x = builder.add_parameter(tt.TensorSpec((), tt.float64))
    for _ in range(length):
        x = x + 1
    return builder.finalize([x])


def test_the_manual_has_a_line_for_every_limit():
    manual = read_page("docs/limits.md")
    documented = set(re.findall(r"^\| `--([a-z-]+)", manual, re.MULTILINE))
    assert documented == {name.replace("_", "-") for name in Limits.__dataclass_fields__}


def test_memory_is_limited_for_a_user_across_contexts_and_for_the_server(team, alice):
    kept = tt.ones(10 * MIB, tt.uint8)
    alice.sync()
    with team.connect("alice"):
        with pytest.raises(MemoryError, match=r"7,340,032 bytes.*limit is 16,777,216 \(--user"):
            tt.ones(7 * MIB, tt.uint8).resolve()
        with pytest.raises(MemoryError, match="--user-memory-limit"):
            tt.asarray(np.ones(7 * MIB, np.uint8))
    with team.connect("bob"):
        his = tt.ones(10 * MIB, tt.uint8)
        with pytest.raises(MemoryError, match=r"server's limit is 25,165,824 \(--memory-limit"):
            tt.ones(5 * MIB, tt.uint8).resolve()
        assert his.max() == 1
    assert_matches(kept, np.ones(10 * MIB, np.uint8))


def test_a_teams_user_leaves_the_others_some_memory_by_default(tmp_path):
    with Team(tmp_path, "--memory-limit", "1000") as team:
        assert team.status_of("alice").memory_limit == 900


def test_constants_in_functions_count_as_memory(alice):
    builder = tt.FunctionBuilder("heavy")
    x = builder.add_parameter(tt.TensorSpec((), tt.uint8))
    heavy = builder.finalize([x + np.ones(MIB, np.uint8)])
    ballast = tt.ones(15 * MIB, tt.uint8)
    with pytest.raises(MemoryError):
        alice.register_function(heavy)
    del ballast
    alice.register_function(heavy)


def test_clients_and_named_contexts(team):
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(team.connect("bob"))
        with refused("max-contexts"):
            team.connect("bob")
        team.connect("alice").close()
    for name in "abcd":
        team.connect("bob", name).close()
    with refused("max-contexts"):
        team.connect("bob", "e")
    with team.connect("bob") as bob:
        for name in "abcd":
            bob.delete_context(name)
    with team.connect("bob", "e") as bob:
        bob.delete_context("e")


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x + 1,
        lambda x: tt.asarray([1.0, 2.0]),
        lambda x: tt.function(lambda x: x * 2)(x),
    ],
)
def test_handles(team, alice, make):
    x = tt.ones(2)
    held = [make(x) for _ in range(150)]
    assert held[90].resolve().shape == (2,)
    with refused("max-handles"):
        held[-1].resolve()
    with team.connect("alice"), refused("max-handles"):
        tt.ones(1).resolve()
    del held
    gc.collect()
    assert_matches(x + 1, [2.0, 2.0])


def test_names_loads_and_large_uploads_are_handles_too(alice):
    with refused("max-handles"):
        tt.load("r/many.npz")
    x = tt.ones(1)
    for index in range(99):
        alice[str(index)] = x
    alice["0"] = x
    alice.sync()
    alice["one too many"] = x
    for request in (alice.sync, lambda: alice["0"], lambda: tt.asarray(np.ones(MIB))):
        with refused("max-handles"):
            request()
    del alice["0"]
    assert_matches(alice["1"], [1.0])


def test_updates_go_on_at_the_limit_of_handles(alice):
    held = [tt.zeros(2) for _ in range(100)]
    for _ in range(50):
        held[0] += 1
    assert_matches(held[0], [50.0, 50.0])


@pytest.mark.large
def test_a_table_stops_growing_far_over_the_limit(team, alice):
    x = tt.ones(1)
    held = [x + 1 for _ in range(101_000)]
    assert alice.stats().live_tensors == 100_100
    with pytest.raises(LookupError):
        held[-1].resolve()
    assert_matches(held[0], [2.0])


def test_functions_and_their_nodes(alice):
    for name in "abcde":
        alice.register_function(chain(1), name)
    alice.register_function(chain(1), "a")
    with refused("max-functions"):
        alice.register_function(chain(1), "f")
    for name in "bcde":
        alice.remove_function(name)
    alice.register_function(chain(150), "long")
    assert alice.execute("long", tt.asarray(0.0))[0] == 150
    with refused("max-function-nodes"):
        alice.register_function(chain(100), "longer")
    alice.remove_function("long")
    alice.register_function(chain(100), "longer")


def test_a_traced_function_over_a_limit_says_so(alice):
    @tt.function
    def long(x):
        for _ in range(300):
            x = x + 1
        return x

    with refused("max-function-nodes"):
        long(tt.ones(1)).resolve()


def test_a_traced_function_that_was_refused_works_once_there_is_room(alice):
    double = tt.function(lambda x: x * 2)
    for name in "abcde":
        alice.register_function(chain(1), name)
    with refused("max-functions"):
        double(tt.ones(1)).resolve()
    alice.remove_function("a")
    assert_matches(double(tt.ones(1)), [2.0])


def test_call_depth(alice):
    def nested(depth):
        if depth == 1:
            return lambda x: x + 1
        return lambda x: tt.cond(x > 0, nested(depth - 1), lambda x: x, x)

    assert tt.function(nested(2))(tt.asarray(1.0)) == 2
    with refused("max-call-depth"):
        alice.register_function(tt.function(nested(4)).trace(tt.TensorSpec((), tt.float64)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: tt.zeros((1,) * 5),
        lambda: tt.asarray(np.zeros((1,) * 5)),
        lambda: tt.asarray(np.zeros((1,) * 4 + (MIB // 4,))),
        lambda: tt.zeros((1,) * 4)[None],
        lambda: tt.load("r/deep.npy"),
    ],
)
def test_rank(alice, make):
    with refused("max-rank"):
        make().resolve()
    assert_matches(tt.zeros((1,) * 4), np.zeros((1,) * 4))


def test_message_size(team, alice):
    builder = tt.FunctionBuilder("heavy")
    x = builder.add_parameter(tt.TensorSpec((), tt.uint8))
    with refused("max-message-size"):
        alice.register_function(builder.finalize([x + np.ones(3 * MIB, np.uint8)]))
    with fails(StatusCode.RESOURCE_EXHAUSTED):
        team.call("alice", "CreateContext", pb.CreateContextRequest(name="x" * 5 * MIB))
    assert_matches(tt.asarray(np.ones(MIB)), np.ones(MIB))


def test_the_sdk_waits_for_room_in_the_queue(team, alice):
    endless_loop(y := tt.ones(1))
    for _ in range(390):
        y += 1
    alice._attachment.flush()
    with team.connect("alice"):
        x = tt.zeros(1)
        for _ in range(5000):
            x += 1
        assert_matches(x, [5000.0])


def test_plain_calls_are_refused_once_the_queue_is_full(team, alice):
    endless_loop(tt.ones(1))
    alice._attachment.flush()
    assert eventually(lambda: team.status_of("alice").queued_ops)
    request = pb.SyncRequest(attachment=alice._attachment.link.welcome.attachment)
    calls = [team.stub.Sync.future(request, 30, team.metadata_of("alice")) for _ in range(420)]
    assert eventually(lambda: sum(x.done() for x in calls) >= 20)
    assert team.status_of("alice").queued_ops == 400
    with fails(StatusCode.RESOURCE_EXHAUSTED, "--max-queued-ops"):
        next(x for x in calls if x.done()).result()


@pytest.mark.large
def test_replies_that_are_never_acknowledged_are_bounded(tmp_path):
    with Team(tmp_path, "--max-queued-bytes", "1MiB") as team:
        request = pb.CreateContextRequest(protocol_version=PROTOCOL_VERSION)
        attachment = team.call("alice", "CreateContext", request).attachment
        attrs = {"shape": literals.encode([6 * MIB])}
        request = pb.ExecuteRequest(attachment=attachment, op="zeros", attrs=attrs)
        [output] = team.call("alice", "Execute", request).outputs
        outgoing = queue.SimpleQueue()
        outgoing.put(pb.ClientMessage(hello={"attachment": attachment}))
        stream = team.call("alice", "Attach", iter(outgoing.get, None))
        next(stream)
        for sequence in range(1, 7):
            outgoing.put(pb.ClientMessage(batch={"sequence": sequence, "reads": [output.id]}))
            reply = next(stream).reply
            assert bool(reply.tensors) == (sequence < 6)
        assert "--max-queued-bytes" in reply.read_failure.message
        outgoing.put(pb.ClientMessage(batch={"sequence": 7, "reads": [output.id]}, acknowledged=6))
        assert next(stream).reply.tensors
        outgoing.put(None)


def test_a_user_leaves_others_some_open_files(team, alice):
    with (
        team.limiting(resource.RLIMIT_NOFILE, 200),
        contextlib.ExitStack() as stack,
        team.connect("bob") as bob,
    ):
        for _ in range(25):
            stack.enter_context(alice.files.open("r/deep.npy", "rb")).read(1)
        with pytest.raises(OSError, match="a user can have 25 files open"):
            alice.files.open("r/deep.npy")
        with bob.files.open("r/deep.npy", "rb") as file:
            assert file.read(6) == b"\x93NUMPY"


def test_checkpoint_space(team):
    with team.connect("root", "one") as one, team.connect("root", "two") as two:
        one["x"] = two["x"] = np.ones(600_000, np.uint8)
        one.checkpoint()
        with refused("checkpoint-limit") as caught:
            two.checkpoint()
        assert isinstance(caught.value, OSError) and "1,200,000" in str(caught.value)
        assert two["x"].min() == 1
        one.delete_context("one")
        two.checkpoint()
        two.delete_context("two")
    assert team.status_of("root").checkpoint_bytes == 0


@pytest.mark.parametrize(
    "flag", ["--max-rank=65", "--max-call-depth=65", "--max-message-size=1KiB", "--max-handles=0"]
)
def test_a_limit_out_of_range_stops_the_command(flag):
    result = refused_start(flag)
    assert result.returncode and flag.partition("=")[0] in result.stderr
