import os
import shutil
import subprocess
from pathlib import Path

import pytest
from images import Image
from machines import CHECKOUT, output

if os.getpid() != 1:
    pytest.exit("these checks mount folders and open ports: start them with deploy/checks/run")


@pytest.fixture(scope="session", autouse=True)
def _loopback():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """A layer with Python in /usr/local, in memory."""
    layers = tmp_path_factory.mktemp("layers")
    output("mount", "-t", "tmpfs", "tmpfs", layers)
    shutil.copytree(os.environ["BASE_PYTHON"], layers / "base/usr/local", symlinks=True)
    yield layers / "base"
    output("umount", "--lazy", layers)


@pytest.fixture(scope="session")
def checkout(base):
    """A copy, without what git ignores."""
    listing = output("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT)
    for name in map(Path, filter(None, listing.split("\0"))):
        (base.parent / "checkout" / name.parent).mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, base.parent / "checkout" / name)
    return base.parent / "checkout"


@pytest.fixture(scope="session")
def image(base, checkout):
    return Image(base, checkout)
