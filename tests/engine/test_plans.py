"""What the engine prepares and keeps, seen from inside its process."""

import argparse
import types

import numpy as np
import pytest

from support.malformed.requests import define, function, node, put
from teletensor_protocol import functions, ops, specs
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends.backend import Backend
from teletensor_server.backends.device import Device
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.engine import interpreter, numbered, planner, programs
from teletensor_server.engine.function_library import FunctionLibrary
from teletensor_server.engine.interpreter import BatchRun, Interpreter
from teletensor_server.engine.table import TensorTable
from teletensor_server.ir import bodies
from teletensor_server.runtime import limits, users
from teletensor_server.runtime.jobs import Job

VECTOR = {"rank": 1, "order": [0]}
V = np.arange(300.0)


@pytest.fixture
def engine():
    """It has V as tensor 1, and fuses from 64 elements."""
    limits.add_flags(parser := argparse.ArgumentParser())
    user = users.Users(limits.Limits.from_flags(parser.parse_args([]), is_team=False))["user"]
    backend = Backend("numpy", [Device("cpu:0", is_plain=True, fusion=Options(block_size=16))])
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
