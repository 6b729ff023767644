"""Named things survive a restart, a kill, a full disk and damage to one file."""

import functools
import json
import os
import random
import resource
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import teletensor as tt
from support import (
    DTYPES,
    EXHAUSTIVE,
    SAMPLES,
    Server,
    assert_matches,
    eventually,
    refused_start,
    within,
)
from support.command import teletensor
from teletensor_server.storage.checkpoints.folder import Folder

SAMPLE = SAMPLES / "state_v1"
NAME = "survey/../é"


class Running(Server):
    """A server on a state directory, and a client of its named context."""

    def __init__(self, state, *flags, **options):
        super().__init__("--state-dir", str(state), *flags, **options)

    def __enter__(self):
        self.ctx = tt.connect(self.url, name=NAME, new=True)
        self.ctx.patience = 0
        return self.ctx

    def __exit__(self, *exception):
        super().__exit__()  # first, or closing would write a checkpoint
        self.ctx.close()


def files(state, pattern="*"):
    return {path: path.stat().st_mtime_ns for path in state.glob(f"contexts/survey*/{pattern}")}


def saved(state):
    manifests = state.glob("contexts/survey*/manifest.json")
    return next((json.loads(path.read_text())["contents"] for path in manifests), {})


def fill(ctx):
    """What the sample holds."""
    ctx["matrix"] = ctx["same"] = tt.asarray(np.arange(6.0).reshape(2, 3).T)
    ctx["w"] = w = tt.Variable(np.float32([1, 2]))
    ctx["frozen"] = tt.Variable(3, trainable=False)
    ctx.register_function(tt.function(lambda x: x * 2).trace(w.read_value()), "double")
    offset = tt.asarray(np.float32([10, 20]))

    @tt.function
    def step(x):
        w.assign_add(tt.cond(x.sum() > 0, lambda: ctx.execute("double", x)[0], lambda: x))
        return w + offset

    ctx.register_function(step.trace(offset), "step")
    ctx.remove_function("double")


def assert_filled(ctx):
    assert list(ctx) == ["matrix", "same", "w", "frozen"]
    assert_matches(ctx["same"], np.arange(6.0).reshape(2, 3).T)
    assert (ctx["frozen"].trainable, ctx["w"].trainable) == (False, True)
    assert_matches(ctx.execute("step", np.float32([1, 1]))[0], np.float32([13, 24]))
    assert_matches(ctx["w"], np.float32([3, 4]))
    with pytest.raises(LookupError):
        ctx.execute("double", ctx["w"])


def test_the_sample_of_version_3_opens(tmp_path):
    shutil.copytree(SAMPLES / "state_v3", tmp_path / "state")
    with Running(tmp_path / "state") as ctx:
        assert list(ctx) == [*map(str, range(1, 1001)), "later"]
        assert [int(ctx[name]) for name in ("1", "2", "1000", "later")] == [2, 1, 1, 2]


def test_the_sample_of_version_1_opens(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "state")
    with Running(tmp_path / "state") as ctx:
        assert_filled(ctx)


@pytest.mark.parametrize("how", ["call", "timer", "SIGTERM"])
def test_a_restart(tmp_path, how):
    server = Running(tmp_path, "--checkpoint-interval", "0.1s" if how == "timer" else "1h")
    with server as ctx:
        fill(ctx)
        ctx.sync()
        if how == "call":
            ctx.checkpoint()
        elif how == "timer":
            assert eventually(lambda: list(saved(tmp_path).get("functions", ())) == ["step"])
        else:
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(20) == 0
        server.kill()
    with Running(tmp_path) as ctx:
        assert ctx.list_contexts() == [NAME]
        assert_filled(ctx)
        ctx.delete_context(NAME)
        assert list((tmp_path / "contexts").iterdir()) == []


def test_every_dtype_and_layout_is_in_a_file_that_numpy_opens(tmp_path):
    arrays = {f"as {dtype}": np.arange(3).astype(dtype) for dtype in DTYPES}
    arrays |= {"0-d": np.array(2.5), "empty": np.ones((0, 3)), "x" * 256: np.array([np.nan])}
    arrays["permuted"] = np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2)
    with Running(tmp_path) as ctx:
        for name, array in arrays.items():
            ctx[name] = array
        ctx.checkpoint()
    [manifest] = files(tmp_path, "manifest.json")
    records = saved(tmp_path)["names"]
    with Running(tmp_path) as ctx:
        for name, array in arrays.items():
            for found in (ctx[name].resolve(), np.load(manifest.parent / records[name]["file"])):
                np.testing.assert_array_equal(found, array, strict=True)


def test_unchanged_arrays_are_not_written_again(tmp_path):
    with Running(tmp_path) as ctx:
        fill(ctx)
        ctx.checkpoint()
        first = files(tmp_path)
        ctx.checkpoint()
        assert files(tmp_path) == first
    with Running(tmp_path) as ctx:
        ctx["renamed"] = ctx["matrix"]
        del ctx["matrix"], ctx["same"]
        ctx["w"][0] = 5
        ctx.checkpoint()
        changed = {path.name[:2] for path, _ in first.items() ^ files(tmp_path).items()}
        assert changed == {"w-", "ma"} and len(files(tmp_path)) == len(first)
        assert files(tmp_path, "matrix*").items() <= first.items()
        shutil.rmtree(tmp_path / "contexts")  # what has gone missing is written again
        ctx.checkpoint()
        assert len(files(tmp_path)) == len(first)


def test_a_name_that_was_deleted_and_set_again_stays_last(tmp_path):
    with Running(tmp_path) as ctx:
        ctx["a"], ctx["b"] = 1, 2
        ctx.checkpoint()
        del ctx["a"]
        ctx["a"] = 3
        ctx.checkpoint()
    with Running(tmp_path) as ctx:
        assert list(ctx) == ["b", "a"]


def name_many(ctx, count=1001):
    one = tt.asarray(1)
    for i in range(count):
        ctx[str(i)] = one
    ctx.checkpoint()
    return dict.fromkeys(map(str, range(count)), 1)


def test_among_many_names_a_change_writes_only_itself(tmp_path):
    with Running(tmp_path) as ctx:
        name_many(ctx)
        before = files(tmp_path)
        ctx["5"] = 2
        del ctx["6"]
        ctx.checkpoint()
        written = [path for path, _ in files(tmp_path).items() - before.items()]
        assert len(written) == 2 and sum(path.stat().st_size for path in written) < 1000


@pytest.mark.large
@pytest.mark.parametrize("seed", range(20 if EXHAUSTIVE else 1))
def test_random_changes_among_many_names(tmp_path, seed):
    rng, expected = random.Random(seed), None
    for _ in range(3):
        with (server := Running(tmp_path, "--checkpoint-interval", "0.02s")) as ctx:
            expected = expected or name_many(ctx, 1200)
            assert {*ctx} == {*expected}
            assert [*map(int, tt.resolve(*[ctx[x] for x in expected]))] == [*expected.values()]
            for turn in range(25):
                names = [str(rng.randrange(1500)) for _ in range(rng.choice([1, 1, 3, 400]))]
                how, value = rng.choice(["set", "set", "delete", "write"]), tt.asarray(turn)
                for name in names[: 3 if how == "write" else None]:
                    if how == "set":
                        ctx[name], expected[name] = value, turn
                    elif name in expected and how == "delete":
                        del ctx[name], expected[name]
                    elif name in expected:
                        ctx[name][...] += 1
                        expected[name] += 1
                if rng.random() < 0.3:
                    ctx.checkpoint()
            ctx.checkpoint()
            folder = Folder(next(iter(files(tmp_path))).parent)
            folder.read()
            arrays = {x["file"] for x in folder.names.values()}
            assert {path.name for path in files(tmp_path, "*.npy")} == arrays
            assert len(files(tmp_path, "names-*.json")) <= 1
            status = json.loads(teletensor("status", "--json", server.url).out)
            assert int(status["users"][0]["checkpoint_bytes"]) == 8 * len(arrays)


def test_a_damaged_index_is_named_and_left_alone(tmp_path):
    with Running(tmp_path) as ctx:
        name_many(ctx)
    [index] = files(tmp_path, "names-*.json")
    index.write_text("{}")
    before = files(tmp_path)
    with Server("--state-dir", str(tmp_path)) as server, pytest.raises(OSError, match=index.name):
        tt.connect(server.url, name=NAME)
    assert files(tmp_path) == before


def test_by_default_names_and_updates_are_written_unasked(tmp_path):
    with Running(tmp_path) as ctx:
        ctx["w"] = w = tt.Variable(1.0)
        assert eventually(lambda: saved(tmp_path).get("names"))
        first = saved(tmp_path)
        w.assign_add(1)
        assert eventually(lambda: saved(tmp_path) != first)
    with Running(tmp_path) as ctx:
        assert ctx["w"] == 2


@pytest.mark.large
def test_variables_that_keep_changing_are_of_one_moment_and_hold_up_no_name(tmp_path):
    with Running(tmp_path, "--checkpoint-interval", "0.05s") as ctx:
        ctx["large"], ctx["count"] = large, count = tt.Variable(tt.zeros(10**7)), tt.Variable(0.0)
        ctx.checkpoint()

        @tt.function
        def step():
            large[...] += 1
            count.assign_add(1)

        def is_saved(name):
            step()
            ctx.sync()
            return name in saved(tmp_path)["names"]

        for name in map(str, range(12)):
            ctx[name] = 1
            assert eventually(functools.partial(is_saved, name))
    with Running(tmp_path) as ctx:
        assert len(ctx) == 14 and (ctx["large"] == ctx["count"]).all()


@pytest.mark.large
def test_ops_go_on_during_a_checkpoint_and_do_not_reach_it(tmp_path):
    with Running(tmp_path) as ctx, ThreadPoolExecutor(1) as pool:
        ctx["big"], ctx["v"] = tt.ones(20_000_000), (v := tt.Variable(np.zeros(3)))
        saving = pool.submit(ctx.checkpoint)
        assert eventually(lambda: files(tmp_path, "big*"))
        v += 1
        assert v.sum() == 3
        saving.result()
    with Running(tmp_path) as ctx:
        assert (ctx["big"].sum(), ctx["v"].sum()) == (20_000_000, 0)


@pytest.mark.large
@pytest.mark.timeout(900)
def test_kills_during_writing(tmp_path):
    rng, finished = random.Random(0), 0
    with Running(tmp_path) as ctx:
        for name in "abc":
            ctx[name] = tt.Variable(tt.zeros(300_000))
        ctx.checkpoint()
    for _ in range(100 if EXHAUSTIVE else 4):
        server = Running(tmp_path)
        with server as ctx:
            variables = [ctx[name] for name in "abc"]
            [found] = np.unique(np.stack(variables)).tolist()
            assert found in (finished, finished + 1)  # its answer may have been lost
            assert len(files(tmp_path)) == 4
            finished = found
            killer = threading.Timer(rng.uniform(0, 0.15), server.kill)
            with pytest.raises(ConnectionError):
                while True:
                    for v in variables:
                        v += 1
                    ctx.checkpoint()
                    finished += 1
                    if finished == found + 1:  # so every round gets on, however slow the disk
                        killer.start()
    assert finished >= 4


def test_a_full_disk_keeps_the_previous_checkpoint(tmp_path):
    server = Running(tmp_path)
    with server as ctx:
        ctx["x"] = 1
        ctx.checkpoint()
        before = files(tmp_path)
        server.set_limit(resource.RLIMIT_FSIZE, 10_000)
        ctx["x"], ctx["big"] = 2, tt.zeros(10_000)
        with pytest.raises(OSError, match=r"checkpoint of 'survey.*too large"):
            ctx.checkpoint()
        assert files(tmp_path) == before and ctx["x"] == 2
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(20) == 1
    with Running(tmp_path) as ctx:
        assert list(ctx) == ["x"] and ctx["x"] == 1


def flip_last_byte(path):
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")


@pytest.mark.parametrize("spoil", [flip_last_byte, Path.unlink])
@pytest.mark.large
def test_a_damaged_file_is_named_and_left_alone(tmp_path, spoil):
    state = shutil.copytree(SAMPLE, tmp_path / "state")
    damaged = {x: x.read_bytes() for x in [*files(state, "matrix*"), *files(state, "double*")]}
    for path in damaged:
        spoil(path)
    array, function = (path.name for path in damaged)
    with (tmp_path / "log").open("w") as log, Running(state, stderr=log) as ctx:
        with pytest.raises(OSError, match=array):
            ctx["matrix"]
        with pytest.raises(OSError, match=function):
            ctx.execute("step", ctx["w"])
        ctx["w"].assign([1, 2])
        ctx["matrix"] = 1
        ctx.checkpoint()
    assert all(name in (tmp_path / "log").read_text() for name in (array, function))
    assert all(path.exists() for path in damaged) == (spoil is flip_last_byte)
    for path, data in damaged.items():  # from a backup
        path.write_bytes(data)
    with Running(state) as ctx:
        assert_filled(ctx)


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (lambda text: text.replace('"version": 1', '"version": 4'), "too new"),
        (lambda text: text.replace('"frozen"', '"frozem"'), "checksum"),
        (lambda text: text[:100], "damaged"),
    ],
)
def test_an_unreadable_manifest_is_named_and_left_alone(tmp_path, edit, problem):
    state = shutil.copytree(SAMPLE, tmp_path / "state")
    [manifest] = files(state, "manifest.json")
    manifest.write_text(edit(manifest.read_text()))
    before = files(state)
    with Server("--state-dir", str(state)) as server:
        with pytest.raises(OSError, match=f"{manifest.parent.name}/manifest.json.*{problem}"):
            tt.connect(server.url, name=NAME)
        with tt.connect(server.url, name="other") as other:
            assert other["x"] == 1
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(20) == 0
    assert files(state) == before


def test_an_array_over_the_memory_limit_stays_on_disk(tmp_path):
    with Running(tmp_path) as ctx:
        ctx["big"], ctx["small"] = tt.ones(200_000), 1
        ctx.checkpoint()
    with Running(tmp_path, *within("1MB")) as ctx:
        with pytest.raises(OSError, match="cannot allocate"):
            ctx["big"]
        ctx["small"] += 1
        ctx.checkpoint()
    with Running(tmp_path) as ctx:
        assert (ctx["big"].sum(), ctx["small"]) == (200_000, 2)


def test_refusals(tmp_path):
    with Server("--state-dir", str(tmp_path)) as first, tt.connect(first.url) as ctx:
        with pytest.raises(RuntimeError, match="named context"):
            ctx.checkpoint()
        for path, message in ((tmp_path, "another server"), (os.devnull, "cannot use")):
            second = refused_start("--state-dir", path)
            assert second.returncode == 1 and message in second.stderr
