"""SIGTERM drains, and the health check says when a server should get no more work."""

import signal
import sys

import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import teletensor as tt
from support import Server, assert_matches, endless_loop, eventually

BREAKABLE = """
import os
from teletensor_protocol import ops
from teletensor_server import cli
from teletensor_server.backends.on_numpy import kernels

def multiply(*arrays):
    if os.path.exists(os.environ["BROKEN"]):
        raise RuntimeError("the device is lost")
    return arrays[0] @ arrays[1]

kernels.KERNELS[ops.linear_algebra.matmul] = multiply
cli.main()
"""


def is_serving(server, service=""):
    with server.open_channel() as channel:
        request = health_pb2.HealthCheckRequest(service=service)
        answer = health_pb2_grpc.HealthStub(channel).Check(request, timeout=30)
    return answer.status == answer.SERVING


def test_sigterm_lets_work_finish_and_saves_it(tmp_path):
    flags = ("--state-dir", str(tmp_path), "--drain-time", "60s")
    with Server(*flags) as server, tt.connect(server.url, name="job") as ctx:
        [ctx["count"]] = tt.while_loop(lambda x: x < 50_000, lambda x: x + 1, (tt.asarray(0),))
        ctx._attachment.flush()
        assert eventually(lambda: ctx._attachment.link.outbox._unreplied)
        ctx.list_contexts()
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
    with Server(*flags) as server, tt.connect(server.url, name="job") as ctx:
        assert ctx["count"] == 50_000


@pytest.mark.parametrize("ending", ["another signal", "time"])
def test_a_drain_takes_no_new_client_and_does_not_last_for_ever(tmp_path, ending):
    flags = ("--state-dir", str(tmp_path), "--drain-time", "0.2s" if ending == "time" else "1h")
    with Server(*flags) as server, tt.connect(server.url, new=True):
        other = tt.arange(3)
        with tt.connect(server.url, name="job") as ctx:
            ctx["x"] = 1
            ctx.sync()
            endless_loop(tt.ones(1))
            ctx._attachment.flush()
            ctx.list_contexts()
            server.process.send_signal(signal.SIGTERM)
            if ending == "another signal":
                assert eventually(lambda: not is_serving(server))
                with pytest.raises(ConnectionError, match="shutting down"):
                    tt.connect(server.url, new=True)
                assert_matches(other + 1, np.arange(1, 4))
                server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(30) == 0
    assert len(list(tmp_path.glob("contexts/*/x-*.npy"))) == 1


def test_a_broken_back_end_ends_its_worker_and_fails_the_health_check_while_it_lasts(tmp_path):
    program = tmp_path / "teletensor"
    program.write_text(f"#!{sys.executable}{BREAKABLE}")
    program.chmod(0o700)
    broken = tmp_path / "broken"
    with Server(command=program, env={"BROKEN": str(broken)}) as server:
        ctx = tt.connect(server.url, name="work")
        ctx["x"] = x = tt.ones(2)
        with pytest.raises(np.linalg.LinAlgError):
            tt.linalg.inv(tt.zeros((2, 2))).resolve()
        assert is_serving(server) and is_serving(server, "teletensor.v1.Teletensor")
        broken.touch()
        assert eventually(lambda: not is_serving(server))
        assert not is_serving(server, "teletensor.v1.Teletensor")
        with pytest.raises(ConnectionError):
            x.resolve()
        broken.unlink()
        assert eventually(lambda: is_serving(server))
        with tt.connect(server.url, name="work") as ctx:
            assert_matches(ctx["x"], [1.0, 1.0])
