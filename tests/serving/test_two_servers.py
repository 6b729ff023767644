"""A server's back end and options are its own, and not the process's."""

from support import run_python
from support.modes import BACKEND

TWO_SERVERS = """
import argparse, asyncio, dataclasses, os, sys, threading

import grpc
import numpy as np

import teletensor as tt
from teletensor_server.backends import choosing
from teletensor_server.backends.on_numpy import options
from teletensor_server.gateway import listener
from teletensor_server.gateway.gate import Gate
from teletensor_server.gateway.routing import OwnWorker
from teletensor_server.gateway.rpc import Gateway
from teletensor_server.gateway.service import Service
from teletensor_server.runtime import limits
from teletensor_server.runtime.memory import Budget
from teletensor_server.storage.files.roots import Roots
from teletensor_server.worker.hosting import Charter, Host

parser = argparse.ArgumentParser()
for module in (choosing, options, limits):
    module.add_flags(parser)


async def start(flags):
    args = parser.parse_args(flags.split(), argparse.Namespace(lease=60))
    bounds = limits.Limits.from_flags(args, is_team=False)
    charter = Charter("0" * 32, dataclasses.asdict(bounds), user="default")
    host = Host(args, charter, Roots.whole_disk(is_embedded=True), Budget())
    gateway = Gateway(Gate(None, None, 1), bounds, OwnWorker(host, has_chores=False))
    server = grpc.aio.server(handlers=[Service(gateway)])
    url = listener.parse("127.0.0.1:0").bind(server)
    await server.start()
    return server, url


def report(url):
    @tt.function
    def formula(x):
        return (x * 2 + 1).max()

    x = np.arange(1 << 15, dtype=float)
    with tt.connect(url, new=True) as ctx:
        remote = tt.asarray(x, device=ctx.devices()[-1])
        with tt.profile() as cost:
            for _ in range(5):  # a batch can end in the middle of one
                assert float((remote * 2 + 1).max()) == (x * 2 + 1).max()
        assert float(formula(remote)) == (x * 2 + 1).max()
        print(ctx.backend, len(ctx.devices()), any("+" in name for name in cost.server_seconds))


loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()
servers = [asyncio.run_coroutine_threadsafe(start(x), loop).result() for x in sys.argv[1:]]
for _, url in servers * 2:
    report(url)
sys.stdout.flush()
os._exit(0)
"""


def test_servers_in_one_process_keep_their_own_back_ends_and_options():
    """Only blocks as small as the first server's make that array worth fusing."""
    small_blocks = "--fusion-block-size 1024 --fusion-threads 2"
    result = run_python(
        TWO_SERVERS,
        f"--backend numpy {small_blocks}",
        f"--backend {BACKEND} {small_blocks} --no-fusion --cpu-devices 3",
        "--backend numpy --cpu-devices 2",
    )
    assert result.returncode == 0, result.stderr
    expected = ["numpy 1 True", f"{BACKEND} 3 False", "numpy 2 False"]
    assert result.stdout.splitlines() == expected * 2
