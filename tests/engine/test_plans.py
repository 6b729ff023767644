"""What the engine prepares and keeps, seen from inside its process."""

import argparse
import sys
import threading
import types
import weakref

import numpy as np
import pytest

from support import eventually
from support.malformed.requests import define, function, node, put
from teletensor_protocol import functions, ops, specs
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends.backend import Backend
from teletensor_server.backends.device import Device
from teletensor_server.backends.on_numpy.compiler import cache, jit
from teletensor_server.backends.on_numpy.fusion import passes
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.engine import interpreter, lookahead, numbered, planner, programs
from teletensor_server.engine.function_library import FunctionLibrary
from teletensor_server.engine.interpreter import BatchRun, Interpreter
from teletensor_server.engine.table import TensorTable
from teletensor_server.ir import bodies
from teletensor_server.runtime import limits, users
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Budget

VECTOR = {"rank": 1, "order": [0]}
V = np.arange(300.0)


@pytest.fixture
def engine():
    return engine_with(None)


def engine_with(compiler):
    """It has V as tensor 1, and fuses from 64 elements, or with a compiler from 2."""
    limits.add_flags(parser := argparse.ArgumentParser())
    user = users.User(
        "user", limits.Limits.from_flags(parser.parse_args([]), is_team=False), Budget()
    )
    options = Options(block_size=16, compiler=compiler)
    backend = Backend("numpy", [Device("cpu:0", is_plain=True, fusion=options)])
    table = TensorTable(user, user.new_account(), backend)
    requests = types.SimpleNamespace(handlers={}, read=lambda ids, reply: None)
    made = Interpreter(table, FunctionLibrary(user, backend), requests, None)
    run(made, [], put(1, V))
    return made


def start(engine, code, *commands, reads=()):
    words = [word for index in range(len(commands)) for word in (0, index)]
    batch = pb.Batch(commands=commands, code=words + code, reads=reads)
    return BatchRun(engine, batch, Job(engine.table.account, cancelled=False))


def run(engine, code, *commands):
    reply = pb.ServerMessage.FromString(start(engine, code, *commands).run()).reply
    assert not reply.failed and not reply.HasField("malformed"), reply


def counting(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or original(*given))
    return calls


def test_a_loops_second_turn_is_not_planned_again(engine, monkeypatch):
    plans = counting(monkeypatch, planner, "plan")
    add = define(1, "add", ["WINDOW", "WINDOW"], 1, [VECTOR] * 2)
    run(engine, [], add, define(2, "multiply", ["TENSOR", "INT"]))
    for i in range(1, 9):
        run(engine, [1, 2, 1, i, 200, 1, 1, 2 * i, 200, 1, 2, 10 + i, 2, i, -2])
        assert (
            engine.table.entries[10 + i].array.tolist()
            == ((V[i:][:200] + V[2 * i :][:200]) * i).tolist()
        )
    assert len(plans) == 1


def test_new_lengths_of_small_arrays_are_not_prepared(engine, monkeypatch):
    prepared = counting(monkeypatch, programs, "prepare")
    run(engine, [], define(1, "dot", ["WINDOW", "WINDOW"], 1, [VECTOR] * 2))
    run(engine, [word for n in range(1, 60) for word in (1, 1 + n, 1, 0, n, 1, 1, 1, n, 2)])
    results = [engine.table.entries[1 + n].array for n in range(1, 60)]
    assert results == [V[:n] @ V[1::2][:n] for n in range(1, 60)]
    assert len(prepared) == 1


def test_new_lengths_of_large_arrays_fill_no_cache(engine, monkeypatch):
    monkeypatch.setattr(numbered, "_MAX_STEPS", 20)
    run(engine, [], define(1, "negative", ["WINDOW"], 1, [VECTOR]))
    for n in range(64, 200):
        run(engine, [1, 2, 1, 0, n, 1])
        assert engine.table.entries.pop(2).array.tolist() == (-V[:n]).tolist()
        assert len(engine.numbered.by_number[1].steps) + len(engine.numbered.patterns) <= 22


def test_a_worker_takes_over_where_the_event_loop_stops(engine, monkeypatch):
    monkeypatch.setattr(interpreter, "_MAX_INLINE_SECONDS", 60)
    negative = define(1, "negative", ["WINDOW"], 1, [VECTOR])
    run(engine, [1, 2, 1, 0, 2, 1], negative)
    assert start(engine, [1, 3, 1, 5, 3, 1, -2], reads=[3]).run_inline()
    batch = start(engine, [1, 4, 3, 0, 2, 1, 1, 5, 1, 0, 300, 1, -3, 1, 6, 4, 1, 1, 1], reads=[6])
    assert batch.run_inline() is None
    assert 4 in engine.table.entries and 5 not in engine.table.entries
    assert batch.run()
    results = {key: x.array.tolist() for key, x in engine.table.entries.items()}
    assert results == {1: V.tolist(), 4: [5, 6], 5: (-V).tolist(), 6: [-6]}


def test_the_event_loop_takes_an_awaited_batch_until_its_time_is_up(engine, monkeypatch):
    run(engine, [1, 2, 1, 0, 2, 1], define(1, "negative", ["WINDOW"], 1, [VECTOR]))
    assert start(engine, [1, 3, 1, 5, 3, 1]).run_inline() is None
    monkeypatch.setattr(interpreter, "_MAX_INLINE_SECONDS", 60)
    assert start(engine, [1, 3, 9, 0, 2, 1], put(9, V), reads=[3]).run_inline()
    monkeypatch.setattr(interpreter, "_MAX_INLINE_SECONDS", -1)
    assert start(engine, [1, 4, 1, 0, 2, 1], reads=[4]).run_inline() is None
    assert engine.table.entries.keys() == {1, 2, 3, 9}


def test_a_bodys_views_become_windows_of_their_readers():
    window = {"order": [0], "shape": [3], "strides": [2]}
    nodes = [
        node("view", "strided_view", "x", 1, **window),
        node("new", "negative", "view"),
        node("updated", "strided_update", "x", 0, "new", **window),
    ]
    device, body = Device("cpu:0", is_plain=True), functions.Function(function("f", *nodes), None)
    program = bodies.decode(
        body, [specs.dense((9,), V.dtype)], lambda *given: programs.prepare(*given, device)
    )
    read, update = (task.instruction for task in planner.plan(program, device))
    assert (read.step.op, update.step.op) == (ops.elementwise.negative, ops.strided.strided_update)
    assert read.inputs[0][:2] == update.inputs[0][:2] == (0, ((0,), (3,), (2,), False))
    assert [program.scalars[x.inputs[0].offset] for x in (read, update)] == [1, 0]


@pytest.fixture
def compiled(monkeypatch):
    """The IR of each loop that is compiled. A loop earns that at once."""
    pytest.importorskip("llvmlite")
    monkeypatch.setattr(cache, "_WORTH_COMPILING", 1)
    return counting(monkeypatch, jit.Jit, "compile")


def with_stencil(compiler):
    engine = engine_with(compiler)
    store = define(3, "strided_update", ["WINDOW", "INT", "TENSOR"], 1, [VECTOR])
    add = define(1, "add", ["WINDOW", "WINDOW"], 1, [VECTOR] * 2)
    run(engine, [], add, define(2, "multiply", ["TENSOR", "INT"]), store)
    return engine


def stencil(n, first=0, factor=3, step=1, to=0):
    """Tensor 5 is V after `V[to:][:n] = (V[first::step][:n] + V[1:][:n]) * factor`."""
    formula = [-5, 1, 3, 1, first, n, step, 1, 1, n, 1, 2, 4, 3, factor, -3]
    return [*formula, 3, 5, 1, to, n, 1, 0, 4, -4]


def check_stencil(engine, n, first=0, factor=3, step=1):
    run(engine, stencil(n, first, factor, step))
    expected = [*(V[first::step][:n] + V[1:][:n]) * factor, *V[n:]]
    assert engine.table.entries[5].array.tolist() == expected


def test_lengths_offsets_strides_and_scalars_are_arguments(compiled):
    engine = with_stencil(cache.Compiler(is_eager=True))
    for i in range(2, 5):
        check_stencil(engine, 62 + i, first=i, factor=100 * i, step=i)
    assert len(compiled) == 1


def test_a_statement_of_medium_size_is_compiled_once_it_comes_back(compiled):
    engine = with_stencil(cache.Compiler(is_eager=True))
    for n in range(20, 30):
        check_stencil(engine, n)
    assert not compiled
    check_stencil(engine, 29, first=7)
    assert len(compiled) == 1


def test_an_op_rests_if_holding_it_back_gains_nothing(compiled, monkeypatch):
    engine = engine_with(cache.Compiler())
    run(engine, [], define(1, "negative", ["WINDOW"], 1, [VECTOR]))
    plans = counting(monkeypatch, lookahead.Lookahead, "run")
    run(engine, [word for i in range(2, 1000) for word in (1, i, 1, 0, 20, 1)])
    assert len(plans) == 1
    negative = engine.numbered.by_number[1]
    assert negative in engine.numbered.resting and negative.limit == 64
    engine.numbered.wake(0)
    assert negative.limit == 2


@pytest.mark.parametrize("window", [{"first": 201}, {"first": -1}, {"to": 201}, {"step": 4}])
def test_a_window_that_is_out_of_bounds_fails_in_a_known_pattern(window, compiled):
    engine = with_stencil(cache.Compiler(is_eager=True))
    check_stencil(engine, 100)
    start(engine, stencil(100, **window)).run()
    assert "not all in an array of 300" in engine.table.entries[5].failure.message
    assert engine.table.entries[5].last_good.array.tolist() == V.tolist()


def test_no_op_waits_for_the_compiler(compiled, monkeypatch):
    may_go_on, load = threading.Event(), jit.Jit.__init__

    def load_late(self):
        assert may_go_on.wait(30)
        load(self)

    monkeypatch.setattr(jit.Jit, "__init__", load_late)
    engine = with_stencil(compiler := cache.Compiler())
    check_stencil(engine, 100)
    check_stencil(engine, 100)
    assert not compiled
    may_go_on.set()
    assert eventually(lambda: compiler._compiled)
    in_blocks = counting(monkeypatch, passes, "_Pass")
    check_stencil(engine, 100)
    assert not in_blocks


def test_the_stalest_loop_gives_its_memory_back(compiled, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_FUNCTIONS", 1)
    engine = with_stencil(compiler := cache.Compiler(is_eager=True))
    check_stencil(engine, 100)
    [code] = [weakref.ref(x.function.engine) for x in compiler._compiled]
    check_stencil(engine, 100, step=2)
    assert code() is None
    check_stencil(engine, 100)
    assert len(compiled) == 3


@pytest.mark.parametrize("has_store", [False, True])
def test_a_cancelled_loop_stops_unless_it_has_begun_an_update(has_store, compiled):
    engine = with_stencil(compiler := cache.Compiler(is_eager=True))
    code = stencil(290) if has_store else [-5, 1, 3, 1, 0, 290, 1, 1, 1, 290, 1, 2, 5, 3, 3, -3]
    run(engine, code)
    batch, [kernel], calls = start(engine, code), compiler._compiled, []

    def cancelling(*arguments, function=kernel.function):
        batch._job.cancel()
        calls.append(function(*arguments))

    kernel.function = cancelling
    batch.run()
    if has_store:
        assert engine.table.entries[5].array.tolist() == [*(V[:290] + V[1:291]) * 3, *V[290:]]
    else:
        assert len(calls) == 1 and "cancelled" in engine.table.entries[5].failure.message


def test_a_cancelled_update_that_has_not_begun_keeps_the_old_value(compiled):
    engine = with_stencil(cache.Compiler(is_eager=True))
    check_stencil(engine, 100)
    batch = start(engine, stencil(100))

    def cancelling_at_the_end(records=batch._records):
        yield from records
        batch._job.cancel()

    batch._records = cancelling_at_the_end()
    batch.run()
    assert "cancelled" in engine.table.entries[5].failure.message
    assert engine.table.entries[5].last_good.array.tolist() == V.tolist()


def refuse():
    raise PermissionError("cannot allocate executable memory")


@pytest.mark.parametrize("lacks", ["llvmlite", "executable memory"])
def test_all_works_where_nothing_can_be_compiled(lacks, compiled, monkeypatch):
    if lacks == "llvmlite":
        monkeypatch.setitem(sys.modules, "llvmlite", None)
    else:
        monkeypatch.setattr("llvmlite.binding.check_jit_execution", refuse)
    engine = with_stencil(compiler := cache.Compiler(is_eager=True))
    for n in (100, 100, 20, 20, 20, 101):
        check_stencil(engine, n)
    assert not compiled and not compiler.is_available
