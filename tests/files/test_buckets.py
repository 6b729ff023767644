"""What only a bucket shows: uploads in parts, ranged fetches, credentials, and every format."""

import argparse
import contextlib
import os
import random
import resource

import fsspec
import numpy as np
import pytest

import teletensor as tt
from support import Server, assert_matches
from support.formats import each_format
from teletensor_server.storage.files.remote.reader import RemoteReader
from teletensor_server.storage.files.roots import Roots

MIB = 1 << 20


@pytest.fixture(scope="module")
def granted(s3_bucket):
    flags = ["--writable-root", f"lake={s3_bucket.url}", "--root", "gone=s3://no-such-bucket/x"]
    with Server(*flags, env=s3_bucket.env) as server:
        yield server


@pytest.fixture(scope="module")
def context(granted):
    with tt.connect(granted.url, new=True) as context:
        yield context


@contextlib.contextmanager
def no_room_on_disk(server):
    if not hasattr(resource, "prlimit"):
        pytest.skip("another process's limits cannot be set")
    with server.limiting(resource.RLIMIT_FSIZE, 1 << 16):
        yield


@pytest.mark.parametrize(
    ("suffix", "library"),
    [
        ("npy", "numpy"),
        ("npz", "numpy"),
        ("safetensors", "safetensors"),
        ("h5", "h5py"),
        ("zarr", "zarr"),
        ("parquet", "pyarrow"),
        ("csv", "numpy"),
    ],
)
def test_every_format(context, suffix, library):
    pytest.importorskip(library)
    path, array = f"lake/{suffix}/x.{suffix}", np.arange(12.0).reshape(4, 3) / 7
    [device] = context.devices()
    tt.save(path, tt.ones((2, 2), device=device))
    tt.save(path, tt.asarray(array, device=device))
    assert context.files.list(f"lake/{suffix}") == [f"x.{suffix}"]
    assert_matches(tt.load(path, device=device), array)
    assert_matches(tt.load(path, index=np.s_[1:3], device=device), array[1:3])


@each_format("npy", "npz", "safetensors", "h5", "parquet", "csv")
def test_a_save_needs_no_room_on_the_servers_disk(granted, context, suffix):
    [device], array = context.devices(), np.random.default_rng(0).random((5000, 2))
    with no_room_on_disk(granted):
        tt.save(f"lake/streamed.{suffix}", array, device=device)
    assert_matches(tt.load(f"lake/streamed.{suffix}", device=device), array)


def test_a_file_of_several_parts(granted, context):
    data = os.urandom(17 * MIB)
    with no_room_on_disk(granted):
        context.files.write_bytes("lake/large", data)
    assert context.files.read_bytes("lake/large") == data


def open_here(bucket, monkeypatch):
    """The bucket as a root of this process."""
    for name, value in bucket.env.items():
        monkeypatch.setenv(name, value)
    options = {"token": "anon"}
    if bucket.url.startswith("s3"):
        options = {"endpoint_url": bucket.env["FSSPEC_S3_ENDPOINT_URL"]}
    for scheme in ("s3", "gs", "gcs"):
        monkeypatch.setitem(fsspec.config.conf, scheme, options)
    flags = argparse.Namespace(embedded=False, root=[], writable_root=[f"lake={bucket.url}"])
    return Roots.from_flags(flags)


@pytest.mark.parametrize("kind", ["s3_bucket", "gcs_bucket"])
@pytest.mark.parametrize("size", [5, 9 * MIB])
def test_a_write_that_fails_midway_keeps_the_old_file(request, monkeypatch, kind, size):
    roots = open_here(request.getfixturevalue(kind), monkeypatch)
    location = roots.locate("lake/kept", write=True)
    with location.writing() as file:
        file.write(b"old")
    with pytest.raises(ZeroDivisionError), location.writing() as file, file:
        file.write(bytes(size))
        raise ZeroDivisionError
    del file
    assert (location.size(), location.read_range(0, 9)) == (3, b"old")


def test_a_missing_bucket_is_not_made_or_named(context):
    with pytest.raises(FileNotFoundError) as caught:
        context.files.list("gone")
    assert "no-such-bucket" not in str(caught.value)


def test_wrong_credentials_are_not_shown(s3_bucket, monkeypatch):
    options = {"endpoint_url": s3_bucket.env["FSSPEC_S3_ENDPOINT_URL"], "key": "a", "secret": "b"}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    flags = argparse.Namespace(embedded=False, root=[f"lake={s3_bucket.url}"], writable_root=[])
    with pytest.raises(PermissionError) as caught:
        Roots.from_flags(flags).locate("lake/x").open()
    assert str(caught.value) == "'lake/x': Permission denied"


def test_a_reader_fetches_little_for_a_slice_and_seldom_for_a_scan():
    data, fetches = random.Random(0).randbytes(8 * MIB), []

    def fetch(start, stop):
        fetches.append(stop - start)
        return data[start:stop]

    with RemoteReader(fetch, len(data), lambda: None) as file:
        for start in (5 * MIB, 100, 8 * MIB - 3):
            file.seek(start)
            buffer = bytearray(10)
            assert buffer[: file.readinto(buffer)] == data[start : start + 10]
        assert sum(fetches) < MIB // 4
        file.seek(0)
        assert b"".join(iter(lambda: file.readline() + file.read(9999), b"")) == data
        assert len(fetches) < 15
