"""`ctx.files` behaves alike in every kind of root."""

import errno
import gc
import io
import os
import random
import time
import uuid
import zipfile
from pathlib import PurePosixPath

import grpc
import numpy as np
import pytest

import teletensor as tt
from support import Server, eventually, run_python
from support.object_stores import Bucket

MIB = 1 << 20
CODES = {
    errno.ENOENT: (FileNotFoundError, grpc.StatusCode.NOT_FOUND),
    errno.EEXIST: (FileExistsError, grpc.StatusCode.ALREADY_EXISTS),
    errno.EACCES: (PermissionError, grpc.StatusCode.PERMISSION_DENIED),
    errno.EISDIR: (IsADirectoryError, grpc.StatusCode.FAILED_PRECONDITION),
    errno.ENOTDIR: (NotADirectoryError, grpc.StatusCode.FAILED_PRECONDITION),
    errno.ENOTEMPTY: (OSError, grpc.StatusCode.FAILED_PRECONDITION),
}


@pytest.fixture(scope="module", params=["local", "memory", "s3", "gcs"])
def store(request, tmp_path_factory):
    """A server with the store as "w", again as the read-only "r", and a local folder "disk"."""
    if request.param == "local":
        bucket = Bucket(tmp_path_factory.mktemp("root").as_uri(), {})
    elif request.param == "memory":  # a plug-in that has real folders
        bucket = Bucket("memory://", {})
    else:
        bucket = request.getfixturevalue(f"{request.param}_bucket")
        bucket = bucket._replace(url=f"{bucket.url}/granted")
    flags = ["--writable-root", f"w={bucket.url}", "--root", f"r={bucket.url}"]
    disk = tmp_path_factory.mktemp("disk")
    with Server(*flags, "--writable-root", f"disk={disk}", env=bucket.env) as server:
        yield server


@pytest.fixture
def files(store):
    with tt.connect(store.url, new=True) as context:
        yield context.files


@pytest.fixture
def top(files):
    path = f"w/{uuid.uuid4().hex}"
    files.mkdir(path)
    return path


def fails_with(number, call, *args):
    kind, code = CODES[number]
    with pytest.raises(kind) as caught:
        call(*args)
    error = caught.value
    assert isinstance(error, tt.Error)
    assert (error.errno, error.code) == (number, code)
    assert not any(secret in str(error) for secret in ("pytest", "private-bucket", "granted"))


def test_folders_are_made_listed_and_removed(files, top):
    assert files.list() == ["disk", "r", "w"]
    assert files.list(top) == []
    files.makedirs(f"{top}/a/b")
    files.makedirs(f"{top}/a/b")
    files.write_bytes(PurePosixPath(top, "a", "é x.bin"), b"12345")
    assert files.list(f"{top}//./a/") == ["b", "é x.bin"]
    info = files.stat(f"{top}/a/é x.bin")
    assert (info.size, info.is_file, info.is_dir) == (5, True, False)
    assert abs(info.mtime - time.time()) < 60
    assert files.isdir("w") and files.isdir(f"{top}/a/b") and not files.isfile(f"{top}/a/b")
    assert not any(map(files.exists, [f"{top}/a/é", f"{top}/a/é x.bin/y", "nowhere/x"]))
    files.rmdir(f"{top}/a/b")
    assert files.list(f"{top}/a") == ["é x.bin"]
    files.write_bytes(f"{top}/ab", b"")
    files.rmtree(f"{top}/a")
    assert files.list(top) == ["ab"]
    files.remove(f"{top}/ab")
    files.rmdir(top)
    assert not files.exists(top)


def test_errors_are_pythons(files, top):
    file, missing, read_only = f"{top}/file", f"{top}/missing", f"r{top[1:]}"
    files.write_bytes(file, b"kept")
    for call in (files.stat, files.list, files.open, files.remove, files.rmdir, files.rmtree):
        fails_with(errno.ENOENT, call, missing)
    for call in (files.copy, files.rename):
        fails_with(errno.ENOENT, call, missing, file)
        fails_with(errno.EISDIR, call, file, top)
        fails_with(errno.EACCES, call, file, f"{read_only}/new")
    fails_with(errno.ENOENT, files.mkdir, f"{missing}/x")
    for call, path in [(files.mkdir, top), (files.mkdir, file), (files.makedirs, file)]:
        fails_with(errno.EEXIST, call, path)
    fails_with(errno.EEXIST, files.open, file, "x")
    for call in (files.list, files.rmdir, files.rmtree):
        fails_with(errno.ENOTDIR, call, file)
    fails_with(errno.ENOTDIR, files.write_bytes, f"{file}/x", b"")
    fails_with(errno.ENOTDIR, files.makedirs, f"{file}/x/y")
    for call in (files.open, files.read_bytes, files.remove, lambda path: files.open(path, "w")):
        fails_with(errno.EISDIR, call, top)
    fails_with(errno.EISDIR, files.copy, top, missing)
    fails_with(errno.ENOTEMPTY, files.rmdir, top)
    for call in (files.remove, files.mkdir, files.rmtree, lambda path: files.open(path, "a")):
        fails_with(errno.EACCES, call, f"{read_only}/file")
    fails_with(errno.EACCES, files.rename, f"{read_only}/file", missing)
    fails_with(errno.EACCES, files.rmtree, "w/.")
    assert (files.list(top), files.read_bytes(f"{read_only}/file")) == (["file"], b"kept")


def test_globs(files, top):
    files.makedirs(f"{top}/d/e")
    for name in ["a.npy", "b.npy", "*.npy", "d/c.npy", "d/e/f.csv"]:
        files.write_bytes(f"{top}/{name}", b"")
    for pattern, expected in {
        "?.npy": ["*.npy", "a.npy", "b.npy"],
        "[^a*].npy": ["b.npy"],
        "[a-b].*": ["a.npy", "b.npy"],
        r"\*.np?": ["*.npy"],
        r"\*.npy": ["*.npy"],
        "*/*.npy": ["d/c.npy"],
        "*/": ["d"],
        "**/**/[c-z].*": ["d/c.npy", "d/e/f.csv"],
        "d/**": ["d", "d/c.npy", "d/e", "d/e/f.csv"],
        "missing/*": [],
        "a.npy/*": [],
        "[": [],
    }.items():
        assert files.glob(f"{top}/{pattern}") == [f"{top}/{name}" for name in expected], pattern
    assert files.glob(f"?{top[1:]}/a.npy") == [f"r{top[1:]}/a.npy", f"{top}/a.npy"]
    files.write_bytes(f"{top}/{'a' * 100}", b"")  # backtracking would take years over it
    assert files.glob(f"{top}/{'*a' * 30}*b") == []


def test_glob_characters_in_a_path_are_literal(files, top):
    for name in ("a", "*", "[a]"):
        files.write_bytes(f"{top}/{name}", name.encode())
    files.copy(f"{top}/[a]", f"{top}/b?")
    files.rename(f"{top}/*", f"{top}/c #%41")
    files.remove(f"{top}/[a]")
    files.mkdir(f"{top}/*")
    files.rmtree(f"{top}/*")
    contents = {name: files.read_bytes(f"{top}/{name}") for name in files.list(top)}
    assert contents == {"a": b"a", "b?": b"[a]", "c #%41": b"*"}


def test_copy_and_rename_replace_the_target_in_any_root(files, top):
    a, b, elsewhere = f"{top}/a", f"{top}/b", f"disk/{top[2:]}"
    files.write_bytes(a, b"new")
    files.write_bytes(b, b"older")
    files.copy(a, b)
    files.rename(b, b)
    files.rename(b, elsewhere)
    assert files.list(top) == ["a"]
    files.write_bytes(a, b"older")
    files.rename(elsewhere, a)
    assert (files.read_bytes(a), files.exists(elsewhere)) == (b"new", False)


def test_a_writer_appends_flushes_and_tells(files, top):
    path = f"{top}/log"
    with files.open(path, "ab") as file:
        assert (file.tell(), file.write(b"one"), file.tell()) == (0, 3, 3)
        file.flush()
        assert files.read_bytes(path) == b"one"
        file.write(np.frombuffer(b"two!", np.uint16))
        file.sync()
        assert files.stat(path).size == 7
    file.close()
    with pytest.raises(ValueError, match="closed file"):
        file.write(b"late")
    with files.open(path, "a") as text:
        assert text.tell() == 7
        print("\ndrei ü", file=text)
    with files.open(path) as text:
        assert list(text) == ["onetwo!\n", "drei ü\n"]
    with files.open(path, "w"):
        assert files.read_bytes(path) == b""


def test_whole_files_and_ranges(files, top, tmp_path):
    # With a fixed last byte, since the GCS emulator's parser drops a final carriage return.
    path, data = f"{top}/data", random.Random(0).randbytes(2 * MIB + 16) + b"."
    (tmp_path / "source").write_bytes(data)
    files.upload(tmp_path / "source", path)
    files.download(path, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == data
    assert sorted(os.listdir(tmp_path)) == ["back", "source"]
    for start, stop in [(3, 9), (9, 3), (5, MIB + 6), (2 * MIB, 3 * MIB), (1 << 70, None)]:
        assert files.read_bytes(path, start, stop) == data[start:stop]
    with files.open(path, "rb") as file:
        assert (file.seek(-4, io.SEEK_END), file.read(9), file.read()) == (
            len(data) - 4,
            data[-4:],
            b"",
        )
        file.seek(1)
        assert (file.read(2), file.tell(), file.read()) == (data[1:3], 3, data[3:])


def test_a_trailing_slash_names_no_file(files, top):
    files.write_bytes(f"{top}/x", b"x")
    for path in (f"{top}/new/", f"{top}/new/.", f"{top}/x/"):
        fails_with(errno.EISDIR, files.write_bytes, path, b"y")
        fails_with(errno.EISDIR, files.open, path, "w")
        fails_with(errno.EISDIR, files.copy, f"{top}/x", path)
        fails_with(errno.EISDIR, files.rename, f"{top}/x", path)
    assert (files.list(top), files.read_bytes(f"{top}/x")) == (["x"], b"x")


def test_a_root_whose_own_folder_is_missing(tmp_path):
    (tmp_path / "d").mkdir()
    roots = "--writable-root", "m=memory://m", "--writable-root", f"d={tmp_path}/d"
    with Server(*roots) as server, tt.connect(server.url, new=True):
        (tmp_path / "d").rmdir()
        for root in "md":
            with pytest.raises(FileNotFoundError, match=f"the root '{root}' is itself missing"):
                tt.save(f"{root}/x.npy", np.ones(2))


def test_libraries_take_the_file_objects(files, top):
    with files.open(f"{top}/x.npz", "wb") as file:
        np.savez(file, x=np.arange(5))
    with files.open(f"{top}/x.npz", "rb") as file:
        assert zipfile.ZipFile(file).namelist() == ["x.npy"]
        file.seek(0)
        assert np.load(file)["x"].tolist() == [0, 1, 2, 3, 4]


def test_a_file_that_is_never_closed_is_written_all_the_same(files, top):
    files.open(f"{top}/note", "w").write("text")
    gc.collect()
    assert files.open(f"{top}/note").read() == "text"


@pytest.mark.parametrize("size", [2, MIB])
def test_closing_the_context_flushes_its_writers(store, files, top, size):
    with tt.connect(store.url, new=True) as context:
        kept = context.files.open(f"{top}/kept", "w")
        kept.write("k" * size)
        context.files.open(f"{top}/dropped", "wb").write(b"d" * size)
    assert files.read_bytes(f"{top}/kept") == b"k" * size
    assert files.read_bytes(f"{top}/dropped") == b"d" * size


@pytest.mark.parametrize("is_embedded", [False, True])
def test_an_exit_flushes_writers(tmp_path, is_embedded):
    code = """
        import sys, teletensor as tt
        files = tt.connect(*sys.argv[2:]).files
        kept = files.open(f"{sys.argv[1]}/kept", "w")
        kept.write("hi")
        files.open(f"{sys.argv[1]}/dropped", "w").write("ho")
    """
    with Server("--writable-root", f"o={tmp_path}") as server:
        done = run_python(code, *([tmp_path] if is_embedded else ["o", server.url]))
    assert (done.returncode, done.stderr) == (0, "")
    assert [(tmp_path / x).read_text() for x in ("kept", "dropped")] == ["hi", "ho"]


def test_a_writer_that_is_dropped_with_its_context(tmp_path):
    with Server("--writable-root", f"o={tmp_path}") as server:
        tt.connect(server.url, new=True).files.open("o/x", "w").write("hi")
        with tt.connect(server.url, new=True):  # the default in its place
            gc.collect()
            eventually(lambda: (tmp_path / "x").read_text() == "hi")


def test_a_dead_server_does_not_hold_up_the_last_flush(tmp_path, caplog):
    with Server("--writable-root", f"o={tmp_path}") as server:
        context = tt.connect(server.url, new=True)
        file = context.files.open("o/x", "w")
        file.write("hi")
        server.kill()
        began = time.monotonic()
        context.close()
    assert time.monotonic() - began < 5
    assert "the last writes to files may be lost" in caplog.text


def test_a_reader_never_mixes_two_versions(files, top):
    path = f"{top}/data"
    files.write_bytes(path, b"a" * (MIB + 2))
    try:
        with files.open(path, "rb") as file:
            first = file.read(1)
            files.write_bytes(path, b"b" * (MIB + 3))
            rest = file.read()
    except OSError as error:
        assert "changed while" in str(error)
    else:
        assert set(first + rest) == {ord("a")}
