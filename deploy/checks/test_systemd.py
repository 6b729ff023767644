"""The unit, its settings file, and nginx in front of it."""

import json
import os
import re
import shlex
import shutil

import numpy as np
import pytest
from machines import Machine, Service, output
from using import (
    BUCKET,
    after,
    await_url,
    find_the_array,
    leave_an_array,
    manual,
    on_loopback,
    save_to_a_bucket,
    stop,
)

import teletensor as tt

UNIT = "/etc/systemd/system/teletensor.service"
SETTINGS = "/etc/teletensor/teletensor.toml"
INSTALL, (ADD_USER, HEALTH, SHOW_URL), UPGRADE = manual("systemd")


class Host(Machine):
    """Follows the manual, and does systemd's part itself."""

    def follow(self, lines):
        for line in lines:
            if not line.startswith("systemctl "):
                self.shell(line, "/checkout")

    def directives(self, name):
        return re.findall(rf"^{name}=(.*)", self.path(UNIT).read_text(), re.MULTILINE)

    def start(self, folder, writable=(), **settings):
        """Its system calls are written to `folder`/trace."""
        [command], [user] = self.directives("ExecStart"), self.directives("User")
        [state], [mode] = self.directives("StateDirectory"), self.directives("StateDirectoryMode")
        state = f"/var/lib/{state}"
        self.run("install", "-d", "-o", user, "-g", user, "-m", mode, state)
        view = self.read_only_view()
        for inside in (state, *writable):
            output("mount", "--bind", self.path(inside), view.path(inside))
        view.mount_empty("/tmp", "mode=1777,size=64m")  # as where it is in memory
        view.mount_empty("/var/tmp", "mode=1777")
        view.env |= dict(x.split("=", 1) for x in self.directives("Environment")) | settings
        view.user = user
        tracer = ["strace", "--follow-forks", "--output", folder / "trace"]
        umask = int(*self.directives("UMask"), 8)
        return Service(tracer + view.command(shlex.split(command)), view.env, folder / "log", umask)


@pytest.fixture(scope="module")
def host(base, checkout):
    machine = Host.fresh(base)
    shutil.copytree(checkout, machine.path("/checkout"))
    machine.follow(INSTALL)
    return machine


def system_calls(names):
    """With systemd's groups spelt out."""
    calls = set()
    for name in names:
        if name.startswith("@"):
            listing = output("systemd-analyze", "syscall-filter", name)
            calls |= system_calls(re.findall(r"^ +([@\w-]+)$", listing, re.MULTILINE))
        else:
            calls.add(name)
    return calls


def assert_within_filters(host, folder):
    [command] = host.directives("ExecStart")
    trace = (folder / "trace").read_text().partition(f'execve("{command.split()[0]}"')[2]
    allowed, denied = host.directives("SystemCallFilter")
    allowed = system_calls(allowed.split()) - system_calls(after("~", denied).split())
    made = set(re.findall(r"^\d+ +(\w+)\(", trace, re.MULTILINE))
    assert {"listen", "fsync"} <= made
    assert made - allowed == set()
    [families] = host.directives("RestrictAddressFamilies")
    assert set(re.findall(r" socket\((\w+)", trace)) <= set(families.split())
    assert "CLONE_NEW" not in trace
    if re.search(r"PROT_WRITE\|PROT_EXEC|mprotect\(.*PROT_EXEC", trace):
        assert not host.directives("MemoryDenyWriteExecute")


def test_systemd_accepts_the_unit(host):
    assert host.shell(f"systemd-analyze verify --man=no {UNIT} 2>&1") == ""
    host.run("systemd-analyze", "security", "--offline=true", "--threshold=20", UNIT)


def test_the_unit_hides_no_gpu(host):
    """By systemd's own reading, since other directives imply these."""
    command = ["systemd-analyze", "security", "--offline=true", "--json=short", UNIT]
    is_set = {x["json_field"]: x["set"] for x in json.loads(host.run(*command))}
    assert not (is_set["PrivateDevices"] or is_set["DeviceAllow"] or is_set["ProtectClock"])
    assert not host.directives("DeviceAllow") + host.directives("DevicePolicy")


def test_installing_upgrading_and_adding_nginx(host, tmp_path_factory):
    with host.start(folder := tmp_path_factory.mktemp("installed")) as service:
        url = await_url(service, SHOW_URL)
        token = host.shell(after("sudo ", ADD_USER)).strip()
        host.shell(after("sudo ", HEALTH))
        leave_an_array(on_loopback(url), token)
        stop(service, token)
    assert_within_filters(host, folder)

    # A checkout can change while its version does not.
    host.shell("echo 'IS_NEWER = True' >> /checkout/server/teletensor_server/__init__.py")
    host.follow(UPGRADE)
    host.run("/opt/teletensor/bin/python", "-c", "from teletensor_server import IS_NEWER")

    # With every setting that the file suggests.
    settings = host.path(SETTINGS)
    settings.write_text(re.sub(r"(?m)^# ([\w-]+ = )", r"\1", settings.read_text()))
    host.run("install", "-d", "-o", "teletensor", "/srv/data", "/srv/results")
    with host.start(folder := tmp_path_factory.mktemp("upgraded"), ["/srv/results"]) as service:
        assert await_url(service, SHOW_URL) == url
        find_the_array(on_loopback(url), token)
        use_every_format(on_loopback(url), token)
        stop(service, token)
    assert_within_filters(host, folder)

    host.shell("/opt/teletensor/bin/pip install '.[jax]'", "/checkout")
    on_jax = {"TELETENSOR_BACKEND": "jax", "TELETENSOR_WRITABLE_ROOT": BUCKET}
    with host.start(folder := tmp_path_factory.mktemp("on-jax"), **on_jax) as service:
        assert await_url(service, SHOW_URL) == url
        leave_an_array(on_loopback(url), token)
        save_to_a_bucket(on_loopback(url), token)
        stop(service, token)
    assert_within_filters(host, folder)

    install_nginx(host)
    host.follow(*manual("nginx"))
    with host.start(tmp_path_factory.mktemp("proxied"), ["/srv/results"]) as service:
        assert await_url(service, SHOW_URL) == "teletensor://127.0.0.1:7531"
        host.run("nginx")
        authority = host.path("/etc/ssl/certs/teletensor.pem")
        find_the_array(f"teletensor://127.0.0.1:443?ca={authority}", token)
        host.run("nginx", "-s", "stop")
        stop(service, token)


def use_every_format(url, token):
    """Each loads a library of its own."""
    with tt.connect(url, token=token, new=True):
        array = np.arange(6.0).reshape(2, 3)
        for suffix in ("npy", "npz", "csv", "h5", "parquet", "safetensors", "zarr"):
            tt.save(f"results/x.{suffix}", tt.asarray(array))
            np.testing.assert_array_equal(tt.load(f"results/x.{suffix}").resolve(), array)


def install_nginx(host):
    shutil.copy(os.environ.get("TELETENSOR_TEST_NGINX", "/usr/sbin/nginx"), host.path("/usr/sbin"))
    host.shell("mkdir -p /etc/nginx /var/lib/nginx /var/log/nginx")
    host.shell(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=nginx -out certs/teletensor.pem "
        "-keyout private/teletensor.key -addext subjectAltName=IP:127.0.0.1",
        "/etc/ssl",
    )
