"""Bulk data over a Unix socket goes through rings of shared memory, or else down the stream."""

import contextlib
import fcntl
import gc
import mmap
import os
import resource
import signal
import socket
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest

import teletensor as tt
from support import (
    Server,
    assert_equal_arrays,
    endless_loop,
    eventually,
    fails,
    interrupted_after,
    run_python,
    within,
)
from teletensor._transport import rings as client_rings
from teletensor_connect import rings
from teletensor_connect.rings import RING_BYTES, SLOT_BYTES, Ring
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_protocol.v1 import service_pb2_grpc
from teletensor_protocol.v1.admin_pb2 import ServerStatus
from teletensor_server.gateway.token_file import TokenFile

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="this Python has no memfd")

BIG = np.arange(1_500_001.0)  # it goes round a ring more than twice, and ends within a slot
Code = grpc.StatusCode


class Local(Server):
    def __init__(self, folder, *flags, **options):
        self.file = TokenFile(folder / "tokens.json")
        self.tokens = {x: self.file.add(x, is_admin=False) for x in ("alice", "bob", "carol")}
        flags = "--token-file", str(self.file.path), *flags
        super().__init__(*flags, listen=f"unix:{folder}/socket", **options)

    def connect(self, user="alice"):
        return tt.connect(self.url, token=self.tokens[user], new=True)

    @property
    def rings(self):
        return self.total(lambda x: mapped_rings(x.pid))


def mapped_rings(pid="self"):
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:teletensor-ring")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Local(tmp_path_factory.mktemp("rings"), *within("512MiB")) as running:
        yield running


@pytest.fixture
def local(shared):
    yield shared
    assert eventually(lambda: shared.rings == 0)


@pytest.fixture
def ctx(local):
    with local.connect() as context:
        yield context


class Traffic:
    """Counts this process's bytes through rings, and can act once in the middle of a transfer."""

    def __init__(self):
        self.sizes = []
        self.midway = None

    def take(self):
        sizes, self.sizes = self.sizes, []
        return sum(sizes)

    def watching(self, method):
        def watched(ring, argument):
            for count, size in enumerate(method(ring, argument)):
                if count == rings.SLOTS + 1 and self.midway:
                    action, self.midway = self.midway, None
                    action(ring)
                self.sizes.append(size)
                yield size

        return watched


@pytest.fixture
def traffic(monkeypatch):
    counter = Traffic()
    for name in ("send", "arrivals"):
        monkeypatch.setattr(Ring, name, counter.watching(getattr(Ring, name)))
    return counter


def round_trip():
    assert_equal_arrays(tt.asarray(BIG).resolve(), BIG)


def transfer(way):
    """Its function moves BIG one way, and gives a handle or an array."""
    return (lambda: tt.asarray(BIG)) if way == "upload" else tt.asarray(BIG).resolve


both_ways = pytest.mark.parametrize("way", ["upload", "download"])

# ---- As a user sees it


def test_an_upload_is_a_snapshot_and_a_download_is_the_callers_own(ctx, local, traffic):
    source, before = BIG.copy(), ctx.stats()
    x = tt.asarray(source)
    source[:] = -1
    first, second = x.resolve(), x.resolve()
    first += 1
    after = ctx.stats()
    assert_equal_arrays(second, BIG)
    assert_equal_arrays(x.resolve(), BIG)
    assert_equal_arrays(first, BIG + 1)
    assert (traffic.take(), local.rings) == (4 * BIG.nbytes, 1)
    assert 0 <= after.bytes_sent - before.bytes_sent - BIG.nbytes < 1000
    assert 0 <= after.bytes_received - before.bytes_received - 2 * BIG.nbytes < 1000
    assert (after.round_trips - before.round_trips, after.live_bytes) == (3, BIG.nbytes)


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        (BIG[::-3], None),
        (BIG[1:].reshape(1000, -1).T, None),
        (BIG[1:].reshape(3, 2, -1)[:, :, 1:], None),
        (np.broadcast_to(BIG[:1000], (700, 1000)), None),
        (BIG.astype(">f8"), None),
        (BIG, "f4"),
        (BIG.astype(">i4"), "c16"),
        (BIG % 3 == 0, None),
    ],
)
def test_any_layout_and_dtype(ctx, traffic, source, dtype):
    expected = source.astype(dtype or source.dtype.newbyteorder("="))
    x = tt.asarray(source, dtype)
    assert_equal_arrays(x.resolve(), expected)
    assert_equal_arrays(x[::-1].resolve(), expected[::-1])
    assert traffic.take() == 3 * expected.nbytes


def test_several_arrays_at_once_and_failed_ones(ctx, local, traffic, failing):
    x = tt.asarray(BIG)
    with pytest.raises(ValueError, match="negative"):
        tt.resolve(x, failing())
    expected = [BIG[:3], BIG, BIG[:0], BIG[BIG > 7], BIG.max()]
    for got, array in zip(tt.resolve(x[:3], x, x[:0], x[x > 7], x.max()), expected, strict=True):
        assert_equal_arrays(got, array)
    assert (traffic.take(), local.rings) == (2 * BIG.nbytes + expected[3].nbytes, 1)


def test_more_threads_than_rings(ctx, local):
    def work(n):
        return all(np.array_equal(tt.asarray(BIG + n).resolve(), BIG + n) for _ in range(3))

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(work, range(6)))
    assert 1 <= local.rings <= 4


def test_the_memory_limit_holds(ctx, traffic):
    for _ in range(6):
        with pytest.raises(MemoryError, match="limit"):
            tt.asarray(np.broadcast_to(1.0, 1 << 27))
    traffic.take()
    round_trip()
    assert traffic.take() == 2 * BIG.nbytes


@both_ways
def test_ctrl_c(ctx, traffic, way):
    move, resume = transfer(way), threading.Event()
    held = ctx.stats().live_bytes
    traffic.midway = lambda ring: resume.wait(20)
    with interrupted_after(0.2):
        move()
    resume.set()
    assert eventually(lambda: not ctx._attachment.link.calls)
    assert eventually(lambda: ctx.stats().live_bytes == held)
    traffic.take()
    round_trip()
    assert traffic.take() == 2 * BIG.nbytes


def test_ctrl_c_while_a_download_waits_for_its_value(ctx):
    with interrupted_after(0.2):
        endless_loop(tt.asarray(BIG)).resolve()
    round_trip()


def test_closing_leaves_nothing(local):
    gc.collect()
    before = mapped_rings()
    with local.connect() as ctx:
        round_trip()
        assert mapped_rings() == before + 1
    assert mapped_rings() == before
    assert ctx  # it need not be collected


def test_the_embedded_server_and_a_forked_child():
    result = run_python(
        """
        import os, sys, numpy as np, teletensor as tt
        rings = lambda: [x.split()[4] for x in open("/proc/self/maps") if "teletensor-ring" in x]
        tt.arange(3).resolve()
        assert "teletensor_connect.rings" not in sys.modules
        big = np.arange(1e6)
        x = tt.asarray(big)
        [inode] = rings()
        if os.fork() == 0:
            try:
                x.resolve()
            except tt.Error as error:
                print("forked" in str(error), rings())
            sys.exit(0)
        os.wait()
        print((x.resolve() == big).all(), rings() == [inode])
        """
    )
    assert result.stdout == "True []\nTrue True\n", result.stderr


# ---- Kills and cuts


@pytest.mark.parametrize("moment", ["send", "arrivals", "idle"])
def test_a_killed_client_leaves_nothing(local, moment):
    code = """
        import os, sys, numpy as np, teletensor as tt
        from teletensor_connect.rings import Ring
        def dying(ring, argument, method=getattr(Ring, sys.argv[3], None)):
            next(method(ring, argument))
            os.kill(os.getpid(), 9)
        setattr(Ring, sys.argv[3], dying)
        tt.connect(sys.argv[1], token=sys.argv[2])
        tt.asarray(np.arange(1e6)).resolve()
        os.kill(os.getpid(), 9)
    """
    assert run_python(code, local.url, local.tokens["bob"], moment).returncode == -signal.SIGKILL
    folders = [Path(f"/proc/{x.pid}/fd") for x in local.processes()]

    def is_clear():
        with contextlib.suppress(FileNotFoundError):
            files = [x for folder in folders if folder.exists() for x in folder.iterdir()]
            return not [x for x in files if "teletensor-ring" in os.readlink(x)]

    assert eventually(is_clear)


@both_ways
def test_a_killed_server_leaves_nothing(traffic, way):
    gc.collect()
    before = mapped_rings()
    with tt.connect(new=True) as ctx:
        move = transfer(way)
        traffic.midway = lambda ring: ctx._attachment.link._server._process.kill()
        with pytest.raises(ConnectionError, match="exited"):
            move()
        assert eventually(lambda: gc.collect() >= 0 and mapped_rings() == before)


@both_ways
@pytest.mark.parametrize("what", ["ring", "connection"])
def test_a_cut_transfer_goes_on_down_the_stream(ctx, traffic, way, what):
    def cut_connection(ring):
        ctx._attachment.link.replace_channel()
        assert eventually(ring.is_hung_up)

    move, before = transfer(way), ctx.stats()
    traffic.midway = Ring.hang_up if what == "ring" else cut_connection
    result, after = move(), ctx.stats()
    assert traffic.midway is None
    assert_equal_arrays(np.asarray(result), BIG)
    moved = after.bytes_sent + after.bytes_received - before.bytes_sent - before.bytes_received
    assert moved < BIG.nbytes + RING_BYTES + 2000


@both_ways
def test_revoking_ends_a_transfer(tmp_path, traffic, way):
    def revoke(ring):
        server.file.revoke("alice")
        assert eventually(ring.is_hung_up)

    with Local(tmp_path) as server, server.connect():
        move = transfer(way)
        traffic.midway = revoke
        with pytest.raises(PermissionError, match="revoked"):
            move()
        assert eventually(lambda: server.rings == 0)


# ---- Falling back


@contextlib.contextmanager
def patched_server(folder, patch):
    code = f"{textwrap.dedent(patch)}\nfrom teletensor_server.cli import main\nmain()"
    command = [sys.executable, "-c", code, "serve", "--no-auth", "--listen", f"unix:{folder}/s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            with tt.connect(process.stdout.readline().decode(), new=True):
                yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    "patch",
    [
        "import os; del os.memfd_create",
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))",
    ],
    ids=["no memfd", "no room"],
)
def test_a_server_that_cannot_share(tmp_path, traffic, patch):
    with patched_server(tmp_path, patch):
        round_trip()
    assert traffic.take() == 0


def test_an_unused_ring_is_taken_back_and_another_is_lent(tmp_path, traffic):
    patch = "from teletensor_server.worker import rings; rings._IDLE_SECONDS = 0.4"
    with patched_server(tmp_path, patch) as process:
        round_trip()
        started = psutil.Process(process.pid).children(recursive=True)
        assert eventually(lambda: not any(mapped_rings(x.pid) for x in (process, *started)))
        traffic.take()
        round_trip()
    assert traffic.take() > 0


@both_ways
def test_a_ring_that_is_taken_back_at_the_last_moment(ctx, local, monkeypatch, way):
    move = transfer(way)
    round_trip()
    ctx._attachment.link.rings._idle[0].hang_up()
    assert eventually(lambda: local.rings == 0)
    with monkeypatch.context() as patch:
        patch.setattr(Ring, "is_hung_up", lambda ring: False)
        assert_equal_arrays(np.asarray(move()), BIG)


def test_a_server_on_another_machine_is_asked_once(ctx, traffic, monkeypatch):
    asked = []
    monkeypatch.setattr(client_rings, "_FIRST_PAUSE_SECONDS", 600)
    monkeypatch.setattr(rings, "socket_address", lambda x: asked.append(x) or f"\0absent-{x}")
    round_trip()
    round_trip()
    assert (traffic.take(), len(asked)) == (0, 1)


def test_an_impostor_at_the_rings_socket_gets_no_data(ctx, traffic, monkeypatch):
    def pretend():
        with listener.accept()[0] as peer, open(os.memfd_create("impostor"), "wb") as memory:
            memory.truncate(RING_BYTES)
            socket.send_fds(peer, [peer.recv(99)], [memory.fileno()])
            return peer.recv(99)

    with rings.new_socket() as listener, ThreadPoolExecutor(1) as thread:
        listener.bind("")
        listener.listen()
        listener.settimeout(20)
        monkeypatch.setattr(rings, "socket_address", lambda name: listener.getsockname())
        heard = thread.submit(pretend)
        round_trip()
        assert (heard.result(), traffic.take()) == (b"", 0)


@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize("spare", [0, 1, 2])
def test_with_no_descriptors_left(local, side, spare):
    spare += side == "server"  # for the call itself
    with local.connect() as ctx:
        ctx.sync()
        link = ctx._attachment.link
        status = link.channel.unary_unary("/teletensor.v1.Teletensor/GetStatus")
        [user] = ServerStatus.FromString(status(b"", metadata=link.address.metadata)).users
        process = psutil.Process(user.pid if side == "server" else None)
        used = {int(x) for x in os.listdir(f"/proc/{process.pid}/fd")}
        limit = sorted(set(range(max(used) + 5)) - used)[spare]
        limits = process.rlimit(resource.RLIMIT_NOFILE)
        process.rlimit(resource.RLIMIT_NOFILE, (limit, limits[1]))
        try:
            back = tt.asarray(BIG).resolve()
        finally:
            process.rlimit(resource.RLIMIT_NOFILE, limits)
    assert_equal_arrays(back, BIG)


def test_tcp_gets_no_ring(server):
    attachment = server.ask("CreateContext", pb.CreateContextRequest()).attachment
    assert not server.ask("OpenRing", pb.OpenRingRequest(attachment=attachment)).name
    server.ask("CloseContext", pb.CloseContextRequest(attachment=attachment))


# ---- Clients that break the rules


class Bare:
    """A client that works the protocol by hand."""

    def __init__(self, server, user, cleanup):
        channel = cleanup.enter_context(grpc.insecure_channel(server.url))
        self.stub, self.cleanup = service_pb2_grpc.TeletensorStub(channel), cleanup
        self.options = 20, [("authorization", f"Bearer {server.tokens[user]}")]
        welcome = self.stub.CreateContext(pb.CreateContextRequest(), *self.options)
        self.attachment = welcome.attachment
        cleanup.callback(self.call, "CloseContext", pb.CloseContextRequest)

    def call(self, method, kind, **fields):
        return getattr(self.stub, method)(kind(attachment=self.attachment, **fields), *self.options)

    def dial(self, offer):
        peer = self.cleanup.enter_context(rings.new_socket())
        peer.settimeout(20)
        peer.connect(rings.socket_address(offer.name))
        return peer

    def open_ring(self):
        offer = self.call("OpenRing", pb.OpenRingRequest)
        if offer.name:
            self.ring, self.peer = offer.name, self.dial(offer)
            self.peer.send(offer.ticket)
            [self.memory] = socket.recv_fds(self.peer, 99, 1)[1]
            self.cleanup.callback(os.close, self.memory)
        return bool(offer.name)

    def upload(self, size, *parts):
        """Starts one of `size` bytes. A part is a number of bytes in the ring, or data."""
        tensor = {"dtype": "uint8", "shape": [size]}
        messages = [pb.Chunk(upload={"attachment": self.attachment, "id": 1, "tensor": tensor})]
        for part in parts:
            in_ring = {"ring": self.ring, "size": part} if isinstance(part, int) else None
            messages.append(pb.Chunk(in_ring=in_ring) if in_ring else pb.Chunk(data=part))
        return self.stub.Upload.future(iter(messages), *self.options)

    def announce(self, size):
        self.peer.send(size.to_bytes(4, "little"))

    def value(self):
        return self.call("Resolve", pb.ResolveRequest, ids=[1]).tensors[0].data


@pytest.fixture
def bare(local):
    with contextlib.ExitStack() as cleanup:
        yield lambda user="alice": Bare(local, user, cleanup)


@pytest.fixture
def alice(bare):
    client = bare()
    assert client.open_ring()
    return client


def test_a_ring_is_blank_sealed_and_taken_back(ctx, bare):
    round_trip()
    client = bare("bob")
    client.open_ring()
    assert os.pread(client.memory, 2 * RING_BYTES, 0) == bytes(RING_BYTES)
    for size in (0, 2 * RING_BYTES):
        with pytest.raises(PermissionError):
            os.ftruncate(client.memory, size)
    with pytest.raises(PermissionError):
        fcntl.fcntl(client.memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
    os.pwrite(client.memory, bytes(RING_BYTES), 0)
    client.call("CloseContext", pb.CloseContextRequest)
    assert eventually(lambda: os.fstat(client.memory).st_blocks == 0)


def test_a_ring_whose_pages_were_freed_reads_as_zeros(alice):
    with mmap.mmap(alice.memory, RING_BYTES) as memory:
        memory[:4] = b"gone"
        memory.madvise(mmap.MADV_REMOVE)
    alice.announce(4)
    assert alice.upload(4, 4).result().received == 4
    assert alice.value() == bytes(4)


def test_a_value_cannot_be_changed_through_the_ring(alice):
    os.pwrite(alice.memory, b"ab", 0)
    alice.announce(2)
    late = alice.upload(4, 4)
    assert alice.peer.recv(1)
    with fails(Code.NOT_FOUND, "in use"):
        alice.upload(4, 4).result()
    assert alice.upload(4, b"abcd").result().received == 4
    os.pwrite(alice.memory, b"x" * RING_BYTES, 0)
    alice.announce(2)
    with fails(Code.INVALID_ARGUMENT, "finished"):
        late.result()
    assert alice.value() == b"abcd"


@pytest.mark.parametrize(
    ("message", "size", "code"),
    [
        (b"", 8, Code.UNAVAILABLE),
        (b"\1", 8, Code.UNAVAILABLE),
        (b"\1\0\0\0\0", 8, Code.UNAVAILABLE),
        (bytes(4), 8, Code.UNAVAILABLE),
        (b"\x09\0\0\0", 8, Code.UNAVAILABLE),
        ((SLOT_BYTES + 1).to_bytes(4, "little"), 2**64 - 1, Code.UNAVAILABLE),
        (b"\x09\0\0\0", 9, Code.INVALID_ARGUMENT),
    ],
)
def test_a_bad_piece_ends_the_ring(alice, message, size, code):
    alice.peer.send(message)
    with fails(code):
        alice.upload(8, size).result()
    assert alice.peer.recv(1) == b""
    assert alice.upload(8, b"12345678").result().received == 8


def test_a_ring_serves_only_its_own_attachment(alice, bare):
    for other in (bare("alice"), bare("bob")):
        other.ring = alice.ring
        with fails(Code.NOT_FOUND, "ring"):
            other.upload(SLOT_BYTES, 8).result()
        other.upload(SLOT_BYTES, b"x" * SLOT_BYTES).result()
        sent = other.call("Download", pb.DownloadRequest, ids=[1], ring=alice.ring)
        assert [x.WhichOneof("kind") for x in sent] == ["tensor", "data", "data"]
    assert os.pread(alice.memory, RING_BYTES, 0) == bytes(RING_BYTES)
    other.attachment, own = alice.attachment, other.attachment
    with fails(Code.NOT_FOUND):
        other.open_ring()
    other.attachment = own


def test_a_ring_needs_its_ticket(bare):
    client = bare()
    offer = client.call("OpenRing", pb.OpenRingRequest)
    peer = client.dial(offer)
    peer.send(offer.proof)
    assert socket.recv_fds(peer, 99, 1)[:2] == (b"", [])
    with pytest.raises(ConnectionRefusedError):
        client.dial(offer)


def test_rings_are_limited_and_a_stalled_one_delays_nobody(tmp_path, traffic):
    with Local(tmp_path) as server, contextlib.ExitStack() as cleanup:
        users = ["alice"] * 3 + ["bob"] * 2
        clients = [Bare(server, user, cleanup) for user in users]
        assert [sum(x.open_ring() for _ in range(5)) for x in clients] == [4, 4, 0, 4, 4]
        stalled = clients[0].upload(8, 8)
        with server.connect("alice"):
            round_trip()
        assert (traffic.take(), stalled.done()) == (0, False)
