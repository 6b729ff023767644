"""`teletensor status`, `cancel`, `close` and `health`, and a server's log and metrics."""

import json
import re
import signal
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

import teletensor as tt
from support import (
    Server,
    Team,
    assert_matches,
    endless_loop,
    eventually,
    read_page,
    refused_start,
    run_command,
)
from support.certificates import Issued
from support.command import HOSTILE, teletensor
from teletensor_protocol.v1.admin_pb2 import ServerStatus, UserStatus
from teletensor_server import cli
from teletensor_server.gateway import own_certificate
from teletensor_server.process import metrics


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    flags = "--memory-limit=1GiB", "--metrics=127.0.0.1:0", "--log-format=json"
    with (folder / "log").open("w") as log, Team(folder, *flags, stderr=log) as running:
        running.records = lambda: list(map(json.loads, (folder / "log").read_text().splitlines()))
        yield running


def command(team, user, *arguments):
    return teletensor(*arguments, ADDRESS=team.url, TOKEN=team.tokens[user])


def contexts(team, user):
    users = json.loads(command(team, user, "status", "--json").out)["users"]
    return {x["name"]: x for each in users if each["name"] == user for x in each["contexts"]}


def scrape(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, None, 20) as page:
        return list(text_string_to_metric_families(page.read().decode()))


def test_status(team):
    with team.connect("alice", "survey") as ctx:
        ctx["x"] = tt.ones(3 << 17)
        ctx.sync()
        survey = contexts(team, "alice")["survey"]
        summary, users, table = command(team, "root", "status").out.split("\n\n")
    assert (survey["memory_used"], survey["names"], survey["queued_ops"]) == (3 << 20, 1, 0)
    assert re.match(r"teletensor .* serving, up .*, memory 3\.0MiB of 1\.0GiB", summary)
    rows = [line.split() for line in users.splitlines()[1:]]
    assert rows[0][:4] == ["alice", "user", "3.0MiB", "921.6MiB"]
    assert [row[:2] for row in rows[1:]] == [["bob", "user"], ["root", "admin"]]
    assert re.search(rf"^{survey['id']} +alice +1/1 +3\.0MiB .* survey$", table, re.MULTILINE)
    assert "alice" not in command(team, "bob", "status").out
    assert command(team, "alice", "close", "alice/survey", "--delete").status == 0


@pytest.mark.parametrize("name", ['a" user=root', "x" + " " * 150 + "forged row", "-", "数据/a"])
def test_a_name_stays_text(team, name):
    with team.connect("bob", name):
        listed = contexts(team, "bob")
        rows = command(team, "bob", "status").out.split("\n\n")[2].splitlines()[1:]
    assert name in listed and len(rows) == len(listed)
    (row,) = (row for row in rows if row.startswith(listed[name]["id"]))
    assert row.isprintable() and len(row) < 130 and not row.endswith(" -")
    status, out, _ = command(team, "root", "close", f"bob/{name}", "--delete")
    assert status == 0 and out[:-1].isprintable() and name not in contexts(team, "bob")
    assert any(x.get("context") == name and x.get("by") == "root" for x in team.records())


def test_nothing_that_a_server_says_acts_on_the_terminal():
    user = UserStatus(name=HOSTILE, contexts=[{"id": HOSTILE, "name": HOSTILE}])
    reply = ServerStatus(version=HOSTILE, state=HOSTILE, users=[user]).SerializeToString()
    answers = {
        "GetStatus": lambda *_: reply,
        "CancelContext": lambda _, rpc: rpc.abort(grpc.StatusCode.INTERNAL, HOSTILE + " sesame"),
    }
    methods = {name: grpc.unary_unary_rpc_method_handler(x) for name, x in answers.items()}
    handler = grpc.method_handlers_generic_handler("teletensor.v1.Teletensor", methods)
    other = grpc.server(ThreadPoolExecutor(1), [handler])
    url = f"127.0.0.1:{other.add_insecure_port('127.0.0.1:0')}?token=sesame"
    other.start()
    try:
        table, as_json = (teletensor("status", url, *flags).out for flags in ([], ["--json"]))
        complaint = teletensor("cancel", HOSTILE, url).complaint()
        assert "not a teletensor server" in teletensor("health", url).complaint()
    finally:
        other.stop(0).wait()
    assert table.count("\n") == 7 and (table + as_json).replace("\n", "").isprintable()
    assert json.loads(as_json)["users"][0]["contexts"][0]["name"] == HOSTILE
    assert "INTERNAL" in complaint and "sesame" not in complaint


def test_cancel(team):
    with team.connect("alice") as ctx:
        kept = tt.arange(3)
        ctx.sync()
        stuck = endless_loop(tt.ones(2))
        assert eventually(lambda: contexts(team, "alice")[""]["busy_seconds"] > 0.1)
        wanted = contexts(team, "alice")[""]["id"]
        assert "sees no context" in command(team, "bob", "cancel", wanted).complaint()
        assert "sees no context" in command(team, "root", "cancel", "alice/").complaint()
        assert "cancelled" in command(team, "root", "cancel", wanted).out
        with pytest.raises(tt.Error) as caught:
            stuck.resolve()
        assert caught.value.code is grpc.StatusCode.CANCELLED
        assert_matches(kept, [0, 1, 2])


def test_close_keeps_names_unless_it_deletes(team):
    url = f"{team.url}?token={team.tokens['root']}"
    with team.connect("alice", "run") as ctx:
        ctx["x"] = tt.arange(3)
        ctx.sync()
        assert teletensor("close", "alice/run", url) == (0, "closed 'alice/run'\n", "")
        with pytest.raises(ConnectionError, match="closed by 'root'"):
            ctx.sync()
    with team.connect("alice", "run") as ctx:
        assert_matches(ctx["x"], [0, 1, 2])
    assert teletensor("close", "alice/run", "--delete", url).out == "deleted 'alice/run'\n"
    assert "run" not in contexts(team, "alice")


def test_the_address_comes_from_the_argument_the_variable_or_the_settings(team, tmp_path):
    config, nowhere = tmp_path / "server.toml", f"unix:{tmp_path}/nowhere"
    config.write_text(f"listen = '0.0.0.0:{team.port}'\nplaintext = true")
    assert teletensor("health", "--config", config) == (0, "SERVING\n", "")
    assert teletensor("status", CONFIG=config, TOKEN=team.tokens["bob"]).status == 0
    assert nowhere in teletensor("health", CONFIG=config, ADDRESS=nowhere).complaint()
    assert teletensor("health", team.address, ADDRESS=nowhere).status == 0
    assert "give its address" in teletensor("health", LISTEN="127.0.0.1:0").complaint()


def test_on_its_own_machine_a_server_needs_no_fingerprint(team, tmp_path):
    own, other = tmp_path / "own", tmp_path / "other"
    own_certificate.files_in(other)
    with Server("--tls", "--state-dir", own) as server:
        settings = {"LISTEN": f"0.0.0.0:{server.port}", "TOKEN": server.token}
        assert teletensor("status", server.url).status == 0
        assert teletensor("status", **settings, STATE_DIR=own).status == 0
        assert teletensor("health", server.address, "--state-dir", own).status == 0
        assert teletensor("health", **settings, TLS_CERT=own / "tls/certificate.pem").status == 0
        assert "does not match" in teletensor("status", **settings, STATE_DIR=other).complaint()
        assert "speaks TLS" in teletensor("status", **settings, STATE_DIR=tmp_path).complaint()
    assert teletensor("health", team.address, STATE_DIR=own).status == 0
    complaint = teletensor("health", team.address, STATE_DIR=own, TLS="true").complaint()
    assert "does not speak TLS" in complaint


def test_a_probe_of_a_server_that_wants_client_certificates(tmp_path):
    root = Issued(tmp_path, "root")
    Issued(tmp_path, "server", root, hosts=["localhost"])
    probe = Issued(tmp_path, "probe", root, hosts=["probe"])
    config = tmp_path / "server.toml"
    config.write_text("tls-cert = 'server.pem'\ntls-key = 'server.key'\ntls-client-ca = 'root.pem'")
    with Server("--config", config) as server:
        health = "health", server.address, "--config", config
        assert "needs a client certificate" in teletensor(*health).complaint()
        assert teletensor(*health, "--cert", probe.cert, "--key", probe.key).status == 0


def test_a_failure_is_one_line_without_the_token(team):
    url = f"{team.url}?token=sesame"
    for arguments, message in [
        (["status", url], "refused the token"),
        (["status", team.url], "needs a token"),
        (["status", "http://127.0.0.1:1?token=sesame"], "cannot read the address"),
        (["status", team.url, url], "too many arguments"),
        (["status", team.url, "--token", "sesame"], "no flag --token"),
        (["status", team.url, "--timeout", url], "is not a time"),
        (["cancel", url, f"{team.url}?token={team.tokens['bob']}"], "sees no context"),
        (["close"], "required: ID"),
        ([url], "invalid choice"),
    ]:
        complaint = teletensor(*arguments).complaint()
        assert message in complaint and "sesame" not in complaint


def test_nothing_answers():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        result = run_command("health", address)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        assert "refused" in result.stderr
        silent.listen()
        assert "within 0.1 s" in teletensor("status", address, "--timeout=0.1").complaint()


def test_a_draining_server_is_not_healthy():
    with Server("--drain-time=60s") as server, tt.connect(server.url):
        stuck = endless_loop(tt.ones(2))
        assert eventually(lambda: " 1 of " in teletensor("status", server.url).out)
        server.process.send_signal(signal.SIGTERM)
        assert eventually(lambda: "NOT_SERVING" in teletensor("health", server.url).err)
        assert teletensor("health", server.url).status == 1
        assert "draining" in teletensor("status", server.url).out
        del stuck


@pytest.mark.parametrize("words", [*cli._COMMANDS, "token add", "token list", "token revoke"])
def test_help(words):
    status, out, _ = teletensor(*words.split(), "--help")
    assert status == 0 and out.startswith(f"usage: teletensor {words} ")
    assert f"\n  teletensor {words}" in out.partition("example")[2]
    assert ("--config" in out) == (words not in ("run", "stop", "tunnel"))


def test_metrics(team):
    (url,) = re.findall(r"http://127\.0\.0\.1:\d+/metrics", str(team.records()))

    def samples():
        families = scrape(url)
        assert all(
            (x.type == "counter") == y.name.endswith("_total") for x in families for y in x.samples
        )
        return {(x.name, *x.labels.values()): x.value for each in families for x in each.samples}

    before = samples()
    with team.connect("root", "private-name") as ctx:
        x = tt.ones(1000) + 1
        ctx.sync()
        teletensor("status", team.url, TOKEN="wrong").complaint()
        after = samples()
        (root,) = json.loads(command(team, "root", "status", "--json").out)["users"][2:]
    growth = {key: value - before.get(key, 0) for key, value in after.items()}
    assert growth["teletensor_user_memory_used_bytes", "root"] == x.nbytes
    assert after["teletensor_user_ops_total", "root"] == root["ops"] >= 2
    assert growth["teletensor_user_connected_clients", "root"] == 1
    assert growth["teletensor_failed_logins_total",] == 1
    assert [n for key, n in growth.items() if {"CreateContext", "OK"} < set(key)] == [1]
    assert after["teletensor_memory_limit_bytes",] == 1 << 30
    assert (after["teletensor_state", "serving"], after["teletensor_state", "faulty"]) == (1, 0)
    assert after["process_resident_memory_bytes",] > 0
    assert "private-name" not in str(after)
    manual = read_page("docs/server.md")
    ours = {name.removeprefix("teletensor_") for name, *_ in after if "process" not in name}
    assert all(f"`{name}`" in manual for name in ours)

    second = refused_start("--metrics", url.split("/")[2], "--log-format", "json")
    assert (second.returncode, second.stdout) == (1, "")
    assert re.search("--metrics .* already in use", json.loads(second.stderr)["message"])


def test_a_failed_scrape_goes_to_the_log(caplog, capsys):
    port = metrics.serve("127.0.0.1", 0, lambda: 1 / 0)
    with pytest.raises(urllib.error.HTTPError, match="500"):
        scrape(f"http://127.0.0.1:{port}/metrics")
    assert "ZeroDivisionError" in caplog.text and capsys.readouterr().err == ""


def test_the_log_names_users_and_no_token(team):
    team.connect("alice").close()
    records = team.records()
    assert all({"time", "level", "message"} < record.keys() for record in records)
    assert any(x.get("user") == "alice" and "127.0.0.1" in x.get("peer", "") for x in records)
    assert not any(token in str(records) for token in team.tokens.values())
