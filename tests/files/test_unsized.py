"""A file whose size is unknown or misleading is read whole."""

import argparse
import gzip
import http.server
import importlib.util
import io
import json
import os
import threading

import numpy as np
import pytest

import teletensor as tt
from support import Server, assert_matches
from support.object_stores import gcs_settings
from teletensor_server.storage.files.roots import Roots

pytest.importorskip("aiohttp")

ARRAY = np.arange(40_000.0)
np.save(_buffer := io.BytesIO(), ARRAY)
BODY = _buffer.getvalue()
HAS_GCS = bool(importlib.util.find_spec("gcsfs"))
HABITS = ["unsized", "gzipped", "gzips-if-it-may", "no-ranges", "refuses-ranges", "empty-head"]


class Site(http.server.BaseHTTPRequestHandler):
    """A file's name says how it is served. None is served in ranges.

    It also stands in for GCS, whose emulator leaves out an object's Content-Encoding.
    """

    def do_GET(self):
        habit, body, headers = self.path.partition("?")[0].rpartition("/")[2], BODY, {}
        if habit not in [*HABITS, "cut"]:
            self.send_error(503 if habit == "down" else 404)
            return
        if habit == "gzipped" or ("gzips" in habit and "gzip" in self.headers["Accept-Encoding"]):
            body, headers = gzip.compress(body, 1), {"Content-Encoding": "gzip"}
        if self.path.startswith("/storage/v1/"):
            found = {
                "kind": "storage#object",
                "name": habit,
                "size": len(body),
                "contentEncoding": "gzip",
            }
            body, headers = json.dumps(found).encode(), {"Content-Type": "application/json"}
        if habit != "unsized":
            is_empty = habit == "empty-head" and self.command == "HEAD"
            headers["Content-Length"] = 0 if is_empty else len(body)
        if habit == "refuses-ranges":
            headers["Accept-Ranges"] = "none"
        self.send_response(200)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:-9] if habit == "cut" else body)

    do_HEAD = do_GET


@pytest.fixture(scope="module")
def context():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        site.handle_error = lambda *_: None  # a client hangs up once it has what it wants
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{site.server_port}"
        roots = ["--root", f"web={url}/files", *(["--root", "lake=gs://bucket"] * HAS_GCS)]
        with (
            Server(*roots, env=gcs_settings(url)) as server,
            tt.connect(server.url, new=True) as context,
        ):
            yield context
        site.shutdown()


@pytest.mark.parametrize("path", [*(f"web/{x}" for x in HABITS), *["lake/gzipped"] * HAS_GCS])
def test_a_remote_file_is_whole(context, tmp_path, path):
    files = context.files
    files.download(path, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == BODY
    assert files.stat(path).size == len(BODY)
    assert files.read_bytes(path, 200_000, 200_009) == BODY[200_000:200_009]
    with files.open(path, "rb") as file:
        file.seek(-9, os.SEEK_END)
        assert file.read() == BODY[-9:]
    assert_matches(tt.load(path, format="npy", device=context.devices()[0]), ARRAY)


@pytest.mark.parametrize("habit", ["down", "cut"])
def test_a_web_servers_failure_is_neither_a_missing_file_nor_a_short_one(context, habit):
    with pytest.raises(OSError, match="the store failed"):
        context.files.read_bytes(f"web/{habit}")
    assert not context.files.exists("web/missing")


@pytest.mark.skipif(not os.path.exists("/proc/version"), reason="needs /proc")
def test_a_local_file_that_claims_to_be_empty():
    roots = Roots.from_flags(argparse.Namespace(root=["proc=/proc"], writable_root=[]))
    with open("/proc/version", "rb") as file:
        assert roots.locate("proc/version").read_range(0, 9999) == file.read()
