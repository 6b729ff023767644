"""Real object stores on loopback. Each fixture skips its tests if its programs are missing.

A fixture gives a `Bucket`. `Server("--root", f"lake={bucket.url}", env=bucket.env)` reaches it.
"""

import contextlib
import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path
from typing import NamedTuple

import pytest

from support import eventually

BUCKET = "private-bucket"
ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"
# Without these, the libraries would look for credentials at a cloud's metadata address.
OFFLINE = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", "no_proxy": "127.0.0.1"}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Bucket(NamedTuple):
    url: str
    env: dict


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def find_program(name):
    path = shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)
    return path or pytest.skip(f"{name} is not installed")


@contextlib.contextmanager
def running(command, folder):
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(
            command, cwd=folder, stdout=log, stderr=log, env={**os.environ, **OFFLINE}
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def answers(url):
    try:
        _DIRECT.open(url, timeout=10).close()
    except OSError:
        return False
    return True


@pytest.fixture(scope="session")
def s3_bucket(tmp_path_factory):
    """On SeaweedFS, which checks the requests' signatures.

    Release 4.09 is ready at once. Release 4.18 holds writes back for its first 15 seconds.
    """
    weed = find_program("weed")
    s3fs = pytest.importorskip("s3fs")
    folder = tmp_path_factory.mktemp("seaweedfs")
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    # It would make seven volumes, with a wait after the first.
    (folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = {
        **ports,
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",  # so that it holds no election
        "master.volumeSizeLimitMB": 4096,
        "volume.max": 32,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with running([weed, "server", *(f"-{k}={v}" for k, v in flags.items())], folder):
        assert eventually(lambda: answers(f"{endpoint}/healthz"), 60), (folder / "log").read_text()
        s3fs.S3FileSystem(key=ACCESS_KEY, secret=SECRET_KEY, endpoint_url=endpoint).mkdir(BUCKET)
        keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
        yield Bucket(f"s3://{BUCKET}", {**OFFLINE, **keys, "FSSPEC_S3_ENDPOINT_URL": endpoint})
    for part in parts:  # no flag moves these
        Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(
            missing_ok=True
        )


@pytest.fixture(scope="session")
def gcs_bucket(tmp_path_factory):
    emulator = find_program("gcp-storage-emulator")
    if not importlib.util.find_spec("gcsfs"):
        pytest.skip("gcsfs is not installed")
    [port] = free_ports(1)
    endpoint = f"http://127.0.0.1:{port}"
    command = [emulator, "start", "--host=127.0.0.1", f"--port={port}", "--in-memory"]
    with running([*command, f"--default-bucket={BUCKET}"], tmp_path_factory.mktemp("gcs")):
        assert eventually(lambda: answers(f"{endpoint}/storage/v1/b/{BUCKET}"))
        yield Bucket(f"gs://{BUCKET}", gcs_settings(endpoint))


def gcs_settings(endpoint):
    return {
        **OFFLINE,
        "STORAGE_EMULATOR_HOST": endpoint,
        "FSSPEC_GCS_TOKEN": "anon",
        # It would ask a second service, which is not emulated, for the bucket's type.
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    }
