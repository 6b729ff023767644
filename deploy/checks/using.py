"""What an operator and a user do with a server, however it was started."""

import re
import time
import urllib.parse

import numpy as np
from machines import CHECKOUT, output

import teletensor as tt

BUCKET = "bucket=memory://"
_ARRAY = np.random.default_rng(0).random((600, 600))


def manual(heading):
    """The lines of each block of commands in that section of the manual."""
    page = (CHECKOUT / "docs/deploying.md").read_text()
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return [block.splitlines() for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL)]


def after(prefix, line):
    assert line.startswith(prefix)
    return line.removeprefix(prefix)


def await_url(service, line):
    """`line` is the manual's: a command that shows the log, piped to others that find the URL."""
    deadline = time.monotonic() + 60
    while not (url := output("sh", "-c", line.partition("|")[2], input=service.log).strip()):
        assert service.is_running() and time.monotonic() < deadline, service.log
        time.sleep(0.1)
    return url


def on_loopback(url):
    parts = urllib.parse.urlsplit(url)
    return parts._replace(netloc=f"127.0.0.1:{parts.port}").geturl()


def leave_an_array(url, token):
    with tt.connect(url, token=token, name="survey", new=True) as ctx:
        x = tt.asarray(_ARRAY)
        np.testing.assert_allclose(np.linalg.solve(x, x @ x).resolve(), _ARRAY, atol=1e-8)
        ctx["x"] = x * 2


def find_the_array(url, token):
    with tt.connect(url, token=token, name="survey", new=True) as ctx:
        np.testing.assert_array_equal(ctx["x"].resolve(), _ARRAY * 2)


def save_to_a_bucket(url, token):
    """The server needs BUCKET as a writable root."""
    with tt.connect(url, token=token, new=True) as ctx:
        tt.save("bucket/x.npy", tt.ones(300 << 20, dtype="uint8"))
        assert tt.load("bucket/x.npy").sum() == 300 << 20
        ctx.files.remove("bucket/x.npy")
        with ctx.files.open("bucket/staged", "wb") as file:
            for _ in range(300):
                file.write(bytes(1 << 20))
        assert ctx.files.stat("bucket/staged").size == 300 << 20


def stop(service, token):
    assert service.stop() == 0, service.log
    assert token not in service.log
    assert not re.search("token=|[Ww]arning|WARNING|Traceback", service.log), service.log
