"""Arrays go to disk before memory is refused, and come back as they were."""

import random
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import teletensor as tt
from support import EXHAUSTIVE, Server, Team, assert_matches, endless_loop, eventually

MIB = 1 << 20
LIMIT = 16 * MIB
COUNT = MIB // 4  # of an array's doubles, so that eight fill the memory


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spilling")
    (folder / "files").mkdir()
    flags = [f"--memory-limit={LIMIT}", f"--user-memory-limit={LIMIT}", "--checkpoint-limit=1GiB"]
    flags += ["--state-dir", str(folder / "state"), "--writable-root", f"out={folder}/files"]
    with Team(folder, *flags) as running:
        running.spill = folder / "state" / "spill"
        yield running


@pytest.fixture
def alice(team):
    with team.connect("alice") as ctx:
        yield ctx
    assert eventually(lambda: not team.status().memory_used and not spilled_files(team))


def spilled_files(team):
    return list(team.spill.glob("*/*"))


def push_out(count=8):
    arrays = [tt.full(COUNT, 1.0) for _ in range(count)]
    return arrays[-1].status().ok


USES = {
    "an op": lambda x, ctx: x * 2 + 1,
    "a quick op": lambda x, ctx: x[3, 5] + x[1, :4],
    "a reduction": lambda x, ctx: x.sum(0),
    "a threaded op": lambda x, ctx: np.sort(x, None),
    "a function": lambda x, ctx: (tt.function if ctx else lambda f: f)(lambda y: y.T + 1)(x),
    "a download": lambda x, ctx: x,
    "an update": lambda x, ctx: x.__iadd__(1),
    "an update of a part": lambda x, ctx: (x.__setitem__(3, 7), x)[1],
    "a name": lambda x, ctx: (ctx.__setitem__("x", x[1:]), ctx["x"])[1] if ctx else x[1:],
    "a file": lambda x, ctx: (tt.save("out/x.npy", x), tt.load("out/x.npy"))[1] if ctx else x,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("order", "CF")
def test_a_spilled_array_serves_any_use(team, alice, use, order):
    local = np.asarray(np.random.default_rng(0).random((512, 512)), order=order)
    x = tt.asarray(local) + 0
    assert push_out() and team.status_of("alice").spilled_bytes >= x.nbytes
    assert f"{local[0, 0]:.8f}"[:8] in repr(x)
    assert_matches(USES[use](x, alice), USES[use](local, None))


@pytest.mark.large
def test_three_times_the_limit_is_used_in_turn_by_several_users(team):
    def work(user, seed):
        r = random.Random(seed)
        with team.connect(user) as ctx, tt.device(ctx.devices()[0]):
            expected = [float(i) for i in range(12)]
            arrays = [tt.full(COUNT // 2, x) for x in expected]
            for _ in range(1000 if EXHAUSTIVE else 60):
                i, j = r.sample(range(12), 2)
                if r.random() < 0.5:
                    arrays[i] += 1
                    expected[i] += 1
                else:
                    arrays[i] = np.maximum(arrays[i], arrays[j]) - 1
                    expected[i] = max(expected[i], expected[j]) - 1
            assert [(x.min(), x.max()) for x in arrays] == [(x, x) for x in expected]
            assert team.status().memory_used <= LIMIT

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, ["alice", "alice", "bob", "root"], range(4)))


def test_a_formula_over_more_than_fits_runs_op_by_op(alice):
    arrays = [tt.full(COUNT, float(i)) for i in range(20)]
    assert_matches(sum(arrays), np.full(COUNT, 190.0))


def test_the_arrays_of_a_client_that_is_gone_go_first(team, alice):
    old = tt.ones(3 * COUNT)
    old.status()
    with team.connect("bob", "left") as bob:
        bob["x"] = tt.ones(3 * COUNT)
    assert tt.ones(3 * COUNT, device=old.device).status().ok
    assert [team.status_of(x).spilled_bytes for x in ("alice", "bob")] == [0, old.nbytes]
    with team.connect("bob", "left") as bob:
        assert bob["x"].sum() == 3 * COUNT
        bob.delete_context("left")


def test_what_cannot_be_spilled_is_refused_and_nothing_is_lost(team, alice):
    arrays = [tt.full(COUNT, float(i)) for i in range(7)]
    alice.sync()
    refusal = pytest.raises(MemoryError, match="No more arrays can go to disk: File too large")
    with team.limiting(resource.RLIMIT_FSIZE, MIB), refusal:
        tt.ones(2 * COUNT).resolve()
    assert not spilled_files(team)
    with pytest.raises(MemoryError, match=r"--spill-limit"):
        for _ in range(50):
            (x := tt.ones(COUNT)).status()
            arrays.append(x)
            alice.sync()
    del arrays[7:], x
    assert [float(x.mean()) for x in arrays] == list(range(7))


def test_names_beyond_the_limit_are_saved_and_restored(tmp_path):
    flags = f"--memory-limit={LIMIT}", "--checkpoint-limit=1GiB", "--state-dir", str(tmp_path)
    with Server(*flags) as server, tt.connect(server.url, name="big") as ctx:
        for i in range(24):
            ctx[f"x{i}"] = tt.Variable(tt.full(COUNT, float(i)))
        ctx["x0"].assign_add(tt.ones(COUNT))
    with Server(*flags) as server, tt.connect(server.url, name="big") as ctx:
        assert [float(ctx[name].mean()) for name in ctx] == [1, *range(1, 24)]
        assert len(list(tmp_path.glob("spill/*"))) == 1  # the killed worker's has gone


@pytest.mark.large
def test_users_names_beyond_the_limit_are_restored_side_by_side(tmp_path):
    flags = f"--memory-limit={LIMIT}", "--checkpoint-limit=1GiB", "--checkpoint-interval=0.01s"
    flags += "--state-dir", str(tmp_path / "state")
    for turn in range(2):
        (folder := tmp_path / str(turn)).mkdir()
        with Team(folder, *flags) as team:
            for user in ("alice", "bob", "root"):
                with team.connect(user, "big") as ctx:
                    for i in range(0 if turn else 4):
                        ctx[f"x{i}"] = tt.Variable(tt.zeros(3 * COUNT))
                    for _ in range(2):  # while checkpoints want the same arrays
                        for x in map(ctx.get, list(ctx)):
                            x += 1
                    assert [float(ctx[name].mean()) for name in ctx] == [2 + 2 * turn] * 4


def test_queues_count_against_the_limit():
    with Server("--memory-limit", "64MiB", "--no-state") as server:
        contexts = [tt.connect(server.url, new=True) for _ in range(14)]
        for ctx in contexts:
            x = tt.ones(1, device=ctx.devices()[0])
            endless_loop(x)
            for i in range(4):
                x + np.full(100_000, i)
            ctx._attachment.flush()
        assert eventually(lambda: server.status_of().queued_bytes > 40 * MIB)
        status = server.status()
        assert status.memory_used >= status.users[0].queued_bytes - 32 * MIB > 0
        for ctx in contexts:
            ctx._attachment.outbox.cancel()
            ctx.close()
        assert eventually(lambda: not server.status().memory_used)


def test_the_arrays_of_a_client_that_has_just_left_make_room(team):
    for _ in range(25):
        with team.connect("alice") as ctx:
            small = [tt.full(4096, 1.0) for _ in range(400)]  # too small to go to disk
            ctx.sync()
            assert small[-1][0] == 1
