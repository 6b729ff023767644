"""Jobs run with no client, and end with the bits of a run that nothing disturbed."""

import collections
import shutil
import signal

import numpy as np
import pytest

import teletensor as tt
from support import SAMPLES, Server, assert_matches, eventually, here, run_command

FOR_EVER = 10**12
Pair = collections.namedtuple("Pair", "left right")


def step(params, rng):
    params["w"] *= 0.999
    params["w"] += rng.standard_normal(5)
    return {"loss": (params["w"] ** 2).sum(), "all": params["w"] + 0, "note": "hi"}


def expected_run(steps):
    params, rng = {"w": np.zeros(5)}, np.random.default_rng(7)
    losses = [step(params, rng)["loss"] for _ in range(steps)]
    return params["w"], np.array(losses), rng


def submit(ctx, steps, name="train"):
    ctx["params"], ctx["rng"] = {"w": tt.Variable(np.zeros(5))}, tt.random.default_rng(7)
    return ctx.submit(step, ctx["params"], ctx["rng"], name=name, steps=steps)


def assert_as_undisturbed(ctx, job):
    w, losses, rng = expected_run(job.steps_done)
    assert_matches(ctx["params"]["w"], w)
    assert ctx["rng"].random() == rng.random()
    steps, history = job.history(with_steps=True)
    assert (history["all"], history["note"], steps[-1]) == (None, "hi", len(losses))
    assert len(steps) <= 2000 and len(set(np.diff(steps)[:-1])) <= 1
    np.testing.assert_array_equal(history["loss"], losses[steps - 1])


@pytest.mark.parametrize("steps", [1, 2000, 2001, 4500])
def test_a_job_gives_what_the_loop_gives(ctx, steps):
    job = submit(ctx, steps)
    job.wait()
    assert (job.state, job.steps_done, job.steps, job.error) == ("done", steps, steps, None)
    assert_as_undisturbed(ctx, job)


def test_it_goes_on_without_its_client_and_cancel_keeps_a_whole_step(server):
    with tt.connect(server.url, name="shut", new=True) as ctx:
        submit(ctx, FOR_EVER)
    with tt.connect(server.url, name="shut", new=True) as ctx:
        job, seen = ctx.jobs["train"], ctx.jobs["train"].steps_done
        assert eventually(lambda: job.steps_done > seen) and job.state == "running"
        with pytest.raises(TimeoutError, match="running after"):
            job.wait(0.01)
        with pytest.raises(ValueError, match="'train' is running"):
            ctx.submit(lambda: None, name="train")
        assert eventually(lambda: "running" in str(job) and "<img" in job._repr_html_())
        assert eventually(lambda: "'train'" in str(ctx))
        listed = run_command("status", server.url).stdout
        assert f"/{FOR_EVER}  train" in listed and "of the job train" in listed
        job.cancel()
        assert job.state == "cancelled"
        with pytest.raises(RuntimeError, match="was cancelled after"):
            job.wait()
        assert_as_undisturbed(ctx, job)
        del ctx.jobs["train"]
        assert "train" not in ctx.jobs and len(ctx.jobs) == 0
        ctx.delete_context("shut")


@pytest.mark.parametrize("how", ["kill", "stop", "kill its worker"])
@pytest.mark.large
def test_it_survives_a_restart(tmp_path, how):
    flags = "--state-dir", str(tmp_path), "--checkpoint-interval", "0.02s"
    with Server(*flags) as server:
        with tt.connect(server.url, name="run") as ctx:
            job = submit(ctx, FOR_EVER)
            assert eventually(lambda: job.steps_done > 50)
            ctx.checkpoint()
        if how == "stop":
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(30) == 0
        elif how == "kill its worker":
            (worker := server.worker()).kill()
            assert eventually(lambda: server.status_of().pid not in (0, worker.pid))
            assert eventually(lambda: server.status_of().contexts[0].jobs[0].state == "running")
    with Server(*flags) as server, tt.connect(server.url, name="run") as ctx:
        job = ctx.jobs["train"]
        seen = job.steps_done
        assert seen > 50 and eventually(lambda: job.steps_done > seen)
        job.cancel()
        assert_as_undisturbed(ctx, job)


def test_the_sample_checkpoint_opens_and_its_job_goes_on(tmp_path):
    shutil.copytree(SAMPLES / "state_v3_job", tmp_path, dirs_exist_ok=True)
    with Server("--state-dir", str(tmp_path)) as server, tt.connect(server.url, name="run") as ctx:
        (job := ctx.jobs["train"]).wait()
        assert job.steps_done == 3000
        assert_as_undisturbed(ctx, job)


def test_a_failure_names_its_line_and_keeps_the_last_whole_step(server):
    with tt.connect(server.url, name="failing", new=True) as ctx:
        table, at, total = tt.arange(5), tt.Variable(0), tt.Variable(0)

        def walk():
            total.assign_add(1)
            found, line = table[at], here()
            at.assign_add(1)
            return found, line

        ctx.submit(walk, name="walk", steps=9)
    with tt.connect(server.url, name="failing", new=True) as ctx:
        job = ctx.jobs["walk"]
        with pytest.raises(IndexError, match="step 6 of the job 'walk'"):
            job.wait()
        found, line = job.history()
        assert line in str(job.error) and (job.state, found.tolist()) == ("failed", [*range(5)])
        assert [int(x) for x in job.variables()] == [5, 5]
        ctx.delete_context("failing")


def test_a_client_can_update_what_a_job_updates(ctx):
    v = tt.Variable(0)
    job = ctx.submit(lambda: v.assign_add(1), name="count", steps=FOR_EVER)
    for _ in range(20):
        v.assign_add(10**9)
    ctx.sync()
    job.cancel()
    assert v == 20 * 10**9 + job.steps_done


def test_a_long_step_is_stopped_and_jobs_wait_for_threads():
    with Server("--max-threads", "2") as server, tt.connect(server.url) as ctx:
        x, v = tt.ones(1), tt.Variable(0.0)
        long = ctx.submit(lambda: v.assign(np.broadcast_to(x, (10**14,)).sum()), name="long")
        later = [ctx.submit(lambda: v.assign_add(1.0), name=name) for name in "ab"]
        assert eventually(lambda: long.state == "running") and later[0].state == "queued"
        later[0].cancel()
        long.cancel()
        later[1].wait()
        assert ([x.state for x in ctx.jobs.values()], v) == (["cancelled"] * 2 + ["done"], 1)


def test_what_a_job_could_not_repeat_is_refused(ctx):
    v, log = tt.Variable(1.0), []

    def rebind(params):
        params["w"] = params["w"] + 1

    def branch():
        if v > 0:
            v.assign_sub(1.0)

    for function, args, words in [
        (rebind, [{"w": tt.ones(2)}], "in place"),
        (lambda: log.append(v.assign_add(1.0)), [], "a job cannot do"),
        (lambda: v.assign_add(np.random.random()), [], "a job cannot do"),
        (branch, [], "tt.cond"),
        (lambda x: x.__iadd__(1), [np.ones(2)], "local array"),
        (lambda x: x + 1, [tt.ones(2)], "updates nothing"),
    ]:
        with pytest.raises(tt.Error, match=words):
            ctx.submit(function, *args, name="bad", steps=3)
    with pytest.raises(ValueError, match="at least one"):
        ctx.submit(branch, name="bad", steps=0)
    with pytest.raises(KeyError, match="no job is named 'bad'"):
        ctx.jobs["bad"]
    assert v == 1


def test_a_nest_comes_back_as_it_went_in(ctx, live):
    v, rng = tt.Variable([1.0]), tt.random.default_rng(3)
    ctx["nest"] = {"a": [v, np.arange(3)], (1, "b"): Pair(2.5, None), 4: ("s", rng), "e": {}}
    ctx["numbers"] = [[1, 2], [3, 4]]
    nest = ctx["nest"]
    assert (list(ctx), len(ctx), "nest\t1" in ctx) == (["nest", "numbers"], 2, False)
    assert nest["a"][0] is v and nest[1, "b"].left == 2.5 and nest["e"] == {}
    assert ctx["numbers"].shape == (2, 2)
    nest["a"][1][0] = 9
    assert_matches(ctx["nest"]["a"][1], np.array([9, 1, 2]))
    local = np.random.default_rng(3)
    assert [nest[4][1].random(), rng.random()] == [local.random(), local.random()]
    assert nest[4][1].spawn(1)[0].random() == local.spawn(1)[0].random()
    with pytest.raises(TypeError, match="only an array can be published"):
        ctx.publish("nest")
    with pytest.raises(TypeError, match="default_rng"):
        ctx["nest"] = {"rng": local}
    del nest, v, rng, ctx["numbers"]
    ctx["nest"] = [tt.ones(1)]
    assert len(ctx["nest"]) == 1
    del ctx["nest"]
    assert (len(ctx), live()) == (0, (0, 0))


def test_a_job_does_not_leave_a_name_behind(ctx):
    def step(params):
        params["w"] += 1

    ctx["plain"] = params = {"w": tt.zeros(3)}
    with pytest.raises(NotImplementedError, match="the name 'plain' holds a copy"):
        ctx.submit(step, params, name="behind", steps=4)
    ctx.submit(step, {"w": params["w"].copy()}, name="behind", steps=4).wait()
    ctx.submit(step, ctx["plain"], name="behind", steps=5).wait()
    assert ctx["plain"]["w"].tolist() == [5, 5, 5]
    del ctx["plain"]


def test_a_named_generator_never_spawns_a_child_twice(ctx):
    ours, numpys = tt.random.default_rng(3), np.random.default_rng(3)
    children = ours.spawn(1)
    ctx["parent"] = ours
    children += [*ctx["parent"].spawn(2), *ours.spawn(1), *ctx["parent"].spawn(1)]
    assert [float(x.random()) for x in children] == [x.random() for x in numpys.spawn(5)]
    del ctx["parent"]
