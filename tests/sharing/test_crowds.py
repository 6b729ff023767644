"""Many clients at once. `make test-load` runs the full sizes, and benchmarks/sharing.py."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import teletensor as tt
from support import EXHAUSTIVE, Team, assert_matches, endless_loop, eventually
from teletensor_protocol.v1 import admin_pb2
from teletensor_protocol.v1 import service_pb2 as pb

MIB = 1 << 20
THREADS = 32 if EXHAUSTIVE else 8
FLAGS = ("--memory-limit", "2GiB", "--max-threads", str(THREADS))

# It leaves an array, a function, an open file and half an upload behind for each client.
VANISHING = """
import os, sys
import numpy as np, teletensor as tt
from teletensor_protocol.v1 import service_pb2 as pb

held = []
for _ in range(int(sys.argv[2])):
    ctx = tt.connect(sys.argv[1], new=True)
    x = tt.function(lambda x: x + 1)(tt.ones(1 << 17))
    link = ctx._attachment.link
    tensor = {"dtype": "uint8", "shape": [9]}
    header = {"attachment": link.welcome.attachment, "id": 1 << 40, "tensor": tensor}
    upload = link.channel.stream_unary("/teletensor.v1.Teletensor/Upload")
    upload(iter([pb.Chunk(upload=header).SerializeToString()]), metadata=link.address.metadata)
    held.append((x, ctx.files.open("r/file")))
    assert x[0] == 2
os._exit(0)
"""


def whole_status(team):
    return team.call("root", "GetStatus", pb.Empty())


def start_endless_loop(context):
    x = endless_loop(tt.ones(1, device=context.devices()[0]))
    context._attachment.flush()
    return x


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    users = ["root", "alice", "bob", *(f"user{i}" for i in range(200 if EXHAUSTIVE else 16))]
    with Team(tmp_path_factory.mktemp("crowd"), *FLAGS, users=users) as running:
        yield running


@pytest.mark.parametrize("is_one_user", [True, False])
@pytest.mark.large
def test_many_clients_wait_at_once_on_few_threads(team, is_one_user):
    """Each one's work is behind an endless loop, until all of them are waiting."""
    users = ["alice" if is_one_user else user for user in team.tokens if user.startswith("user")]
    gateway = team.processes()[0]
    others = gateway.num_threads()
    with contextlib.ExitStack() as stack:
        contexts, loops, results = [], [], []
        for index, user in enumerate(users):
            contexts.append(stack.enter_context(team.connect(user)))
            start_endless_loop(contexts[-1])
            loops.append(contexts[-1]._attachment.flush())
            # Small results come on the stream, and large ones beside it.
            results.append(tt.full(3 if index % 2 else MIB // 4, index) * 2)
        pool = ThreadPoolExecutor(len(users))  # closing the contexts ends its threads
        waits = [pool.submit(x.resolve) for x in results]

        def waiting():
            return sum(x.queued_ops > 0 for user in whole_status(team).users for x in user.contexts)

        assert eventually(lambda: waiting() == len(users)) and not any(x.done() for x in waits)
        assert team.worker(users[0]).num_threads() <= THREADS + 8
        assert gateway.num_threads() <= others + 10  # gRPC's pool, and asyncio's
        for context, user, loop in zip(contexts, users, loops, strict=True):
            attachment = context._attachment.link.welcome.attachment
            team.call(
                user, "Cancel", pb.CancelRequest(attachment=attachment, through_sequence=loop)
            )
        for index, wait in enumerate(waits):
            result = wait.result(60)
            assert result.size in (3, MIB // 4) and (result == 2 * index).all()


def test_endless_loops_stop_neither_a_neighbour_nor_cancel(team):
    with contextlib.ExitStack() as stack:
        loops = [
            start_endless_loop(stack.enter_context(team.connect("alice")))
            for _ in range(THREADS + 1)
        ]
        assert eventually(lambda: all(x.queued_ops for x in team.status_of("alice").contexts))
        with team.connect("bob"):
            x = tt.zeros(2)
            for _ in range(5000):  # enough to have to take turns
                x += 1
            [x] = tt.while_loop(lambda x: x[0] < 10_000, lambda x: x + 1, (x,))
            assert_matches(x, np.full(2, 10_000.0))
        for context in team.status_of("alice").contexts:
            team.call("root", "CancelContext", admin_pb2.ContextRequest(id=context.id))
        for loop in loops:
            with pytest.raises(RuntimeError, match="cancelled"):
                loop.resolve()


def test_a_users_endless_loop_does_not_stop_their_other_context(team):
    with team.connect("bob") as looping, team.connect("bob"):
        start_endless_loop(looping)
        assert eventually(lambda: team.status_of("bob").queued_ops)
        [x] = tt.while_loop(lambda x: x < 5000, lambda x: x + 1, (tt.asarray(0),))
        assert x == 5000


@pytest.mark.timeout(600)
@pytest.mark.large
def test_clients_that_vanish_leave_nothing_behind(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files" / "file").write_bytes(b"data")
    rounds, clients = (10, 100) if EXHAUSTIVE else (1, 20)
    with Team(tmp_path, *FLAGS, "--lease", "1s", "--root", f"r={tmp_path}/files") as team:

        def vanish(count):
            url = f"{team.url}?token={team.tokens['alice']}"
            subprocess.run(
                [sys.executable, "-c", VANISHING, url, str(count)], check=True, timeout=120
            )

        def is_empty():
            alice = team.status_of("alice")
            return not (alice.contexts[1:] or alice.memory_used or alice.handles or alice.functions)

        assert is_empty()
        anchor = team.connect("alice")  # so that her worker stays
        process = team.worker("alice")
        descriptors = team.total(psutil.Process.num_fds)
        vanish(1)  # the server imports and caches some things at their first use
        assert eventually(is_empty)
        resident = process.memory_info().rss
        for _ in range(rounds):
            vanish(clients)
        assert team.status_of("alice").ops > rounds * clients
        assert eventually(is_empty) and whole_status(team).memory_used == 0
        assert eventually(lambda: team.total(psutil.Process.num_fds) <= descriptors)
        assert eventually(lambda: process.memory_info().rss < resident + 16 * MIB)
        anchor.close()
