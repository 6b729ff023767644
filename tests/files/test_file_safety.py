"""A failed, interrupted or killed write leaves the old file whole, and nothing else behind."""

import argparse
import errno
import os
import resource
import sys
import tracemalloc

import pytest

import teletensor as tt
from support import Relay, Server, eventually, run_python
from teletensor._remote.attachment import Attachment
from teletensor_protocol.v1.files_pb2 import FileRequest
from teletensor_server.storage.files.calls import FileCalls
from teletensor_server.storage.files.handles import MAX_OPEN_FILES
from teletensor_server.storage.files.remote.system import RemoteSystem
from teletensor_server.storage.files.roots import Roots

MIB = 1 << 20
Open, Write = FileRequest.Open, FileRequest.Write


def writable(url):
    return Roots.from_flags(argparse.Namespace(embedded=False, root=[], writable_root=[f"w={url}"]))


def everything_in(folder):
    paths = sorted(folder.rglob("*"))
    return {str(x.relative_to(folder)): x.read_bytes() if x.is_file() else None for x in paths}


@pytest.fixture(scope="module")
def granted(tmp_path_factory):
    with Server("--writable-root", f"w={tmp_path_factory.getbasetemp()}") as server:
        yield server


@pytest.fixture
def context(granted):
    with tt.connect(granted.url, new=True) as context:
        yield context


@pytest.fixture
def path(tmp_path):
    """The server's name for `tmp_path / "file"`, which holds b"old"."""
    (tmp_path / "file").write_bytes(b"old")
    return f"w/{tmp_path.name}/file"


@pytest.fixture(params=["file", "dir://.::file"])
def url(request, tmp_path):
    """`tmp_path` as a local root, and through a plug-in."""
    return f"{request.param}://{tmp_path}"


def test_an_upload_keeps_the_files_permissions(context, path, tmp_path):
    (tmp_path / "file").chmod(0o640)
    context.files.write_bytes(path, b"new")
    assert everything_in(tmp_path) == {"file": b"new"}
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("direction", ["upload", "download"])
def test_ctrl_c_leaves_no_partial_file(context, path, tmp_path, monkeypatch, direction):
    (tmp_path / "large").write_bytes(bytes(20 * MIB))
    start, calls = Attachment.start, iter(range(18, -99, -1))

    def interrupted(*args, **command):
        if not next(calls):
            raise KeyboardInterrupt
        return start(*args, **command)

    monkeypatch.setattr(Attachment, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        if direction == "upload":
            context.files.upload(tmp_path / "large", path)
        else:
            context.files.download(path.replace("/file", "/large"), tmp_path / "file")
    assert context.files.read_bytes(path) == b"old"
    assert sorted(os.listdir(tmp_path)) == ["file", "large"]


def test_transfers_survive_a_reset_and_need_little_memory(granted, path, tmp_path):
    data = os.urandom(MIB + 1) * 64
    (tmp_path / "large").write_bytes(data)
    with Relay(granted.port) as relay, tt.connect(relay.address, token=granted.token) as context:
        tracemalloc.start()
        try:
            relay.cut_after_bytes = 20 * MIB
            context.files.upload(tmp_path / "large", path)
            context.files.download(path, tmp_path / "back")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (tmp_path / "back").read_bytes() == data
    assert peak < 48 * MIB


def test_transfers_do_not_wait_for_each_piece(context, path, monkeypatch):
    start, events = Attachment.start, []

    def recorded(*args, **command):
        wait = start(*args, **command)
        events.append("s")
        return lambda: events.append("w") or wait()

    monkeypatch.setattr(Attachment, "start", recorded)
    context.files.write_bytes(path, bytes(8 * MIB))
    assert "".join(events) == "s" * 10 + "w" * 10  # with the opening and the closing
    events.clear()
    assert context.files.read_bytes(path) == bytes(8 * MIB)
    assert "s" * 8 in "".join(events)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_keeps_the_old_file(context, granted, path, tmp_path):
    granted.set_limit(resource.RLIMIT_FSIZE, MIB)
    try:
        with pytest.raises(OSError) as caught:
            context.files.write_bytes(path, bytes(3 * MIB))
        assert caught.value.errno == errno.ENOSPC
        assert everything_in(tmp_path) == {"file": b"old"}
        file = context.files.open(path, "wb")
        file.write(bytes(3 * MIB))
        for call in (file.flush, file.close):
            with pytest.raises(OSError, match="too large"):
                call()
    finally:
        granted.set_limit(resource.RLIMIT_FSIZE, -1)


def test_open_files_are_bounded_and_end_with_the_context(context, path, tmp_path):
    context._attachment.request(file=FileRequest(open=Open(path=path, mode=Open.REPLACE)))
    opened = [context.files.open(path) for _ in range(MAX_OPEN_FILES - 1)]
    with pytest.raises(OSError, match="close some") as caught:
        context.files.open(path)
    assert caught.value.errno == errno.EMFILE
    opened.pop().close()
    assert context.files.read_bytes(path) == b"old"
    assert len(os.listdir(tmp_path)) == 2
    context.close()
    assert eventually(lambda: os.listdir(tmp_path) == ["file"])


def test_a_write_with_a_piece_missing_is_not_kept(context, path, tmp_path):
    context._attachment.request(file=FileRequest(open=Open(path=path, mode=Open.REPLACE)))
    with pytest.raises(RuntimeError, match="0 have arrived"):
        last = Write(offset=5, data=b"end", then=Write.CLOSE)
        context._attachment.request(file=FileRequest(write=last))
    assert everything_in(tmp_path) == {"file": b"old"}


def test_a_long_copy_can_be_cancelled(url, path, tmp_path):
    class Job:
        answers = iter([False] * 3)
        cancelled = property(lambda self: next(self.answers, True))

    (tmp_path / "large").write_bytes(bytes(5 * MIB))
    request = FileRequest(copy=FileRequest.Pair(source="w/large", target="w/file"))
    with pytest.raises(RuntimeError, match="cancelled"):
        FileCalls(writable(url)).run(request, Job())
    assert (tmp_path / "file").read_bytes() == b"old"
    assert sorted(os.listdir(tmp_path)) == ["file", "large"]


def fill(draft, name):
    folder = draft.path
    os.mkdir(f"{folder}/c")
    for file in ("zarr.json", f"c/{name}"):
        with open(f"{folder}/{file}", "w") as opened:
            opened.write(name)


def store_of(name):
    contents = {"z/zarr.json": name.encode(), f"z/c/{name}": name.encode()}
    return {"z": None, "z/c": None, **contents}


def test_a_folder_is_replaced_whole_or_not_at_all(url, tmp_path):
    location = writable(url).locate("w/z", write=True)
    for name in ("first", "second"):
        with location.replacing_folder() as folder:
            fill(folder, name)
    with pytest.raises(ZeroDivisionError), location.replacing_folder() as folder:
        fill(folder, "third")
        raise ZeroDivisionError
    assert everything_in(tmp_path) == store_of("second")


@pytest.mark.parametrize("failing_call", range(4))
def test_a_remote_folder_is_put_back_if_the_swap_fails(tmp_path, monkeypatch, failing_call):
    location = writable(f"dir://.::file://{tmp_path}").locate("w/z", write=True)
    with location.replacing_folder() as folder:
        fill(folder, "old")
    copy, calls = RemoteSystem.copy, iter(range(99))

    def failing(*args):
        if next(calls) == failing_call:
            raise OSError(errno.EIO, "the store is down")
        copy(*args)

    monkeypatch.setattr(RemoteSystem, "copy", failing)
    with pytest.raises(OSError, match="down"), location.replacing_folder() as folder:
        fill(folder, "new")
    assert everything_in(tmp_path) == store_of("old")


def test_the_next_write_undoes_a_killed_one_and_spares_a_live_one(url, tmp_path):
    roots = writable(url)
    with roots.locate("w/z").replacing_folder() as folder:
        fill(folder, "old")
    code = """
        import argparse, os, pathlib, sys
        from teletensor_server.storage.files.roots import Roots

        def die_when_the_old_folder_has_gone(event, args):
            if event in ("os.rename", "open") and not os.path.exists(sys.argv[2]):
                os._exit(9)

        flags = argparse.Namespace(embedded=False, root=[], writable_root=[sys.argv[1]])
        with Roots.from_flags(flags).locate("w/z").replacing_folder() as folder:
            pathlib.Path(folder.path, "zarr.json").write_text("new")
            sys.addaudithook(die_when_the_old_folder_has_gone)
    """
    with roots.locate("w/live").replacing() as live:
        with open(live, "w") as file:
            file.write("live")
        assert run_python(code, f"w={url}", str(tmp_path / "z/zarr.json")).returncode == 9
        assert not roots.locate("w/z/zarr.json").exists()
        with roots.locate("w/next").replacing() as path, open(path, "w") as file:
            file.write("next")
    assert everything_in(tmp_path) == {**store_of("old"), "live": b"live", "next": b"next"}
