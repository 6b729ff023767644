"""Tokens, what one user can see of another, publishing, and what an administrator can do."""

import contextlib
import gc
import queue
import shutil

import grpc
import numpy as np
import pytest
from grpc import StatusCode

import teletensor as tt
from support import (
    SAMPLES,
    Server,
    Team,
    assert_matches,
    endless_loop,
    eventually,
    fails,
    refused_start,
)
from teletensor_protocol import PROTOCOL_VERSION
from teletensor_protocol.v1 import admin_pb2
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.gateway.token_file import TokenFile

MIB = 1 << 20
METHODS = pb.DESCRIPTOR.services_by_name["Teletensor"].methods


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    with (folder / "log").open("w") as log, Team(folder, stderr=log) as running:
        yield running
    text = (folder / "log").read_text()
    assert "alice" in text and not any(token in text for token in running.tokens.values())


def add(team, user):
    team.tokens[user] = team.file.add(user, is_admin=False)


def test_the_url_of_a_team_holds_no_token(team):
    assert team.url == f"teletensor://{team.address}"
    with pytest.raises(PermissionError, match="needs a token"):
        tt.connect(team.url)


def test_the_same_name_is_another_context_for_another_user(team):
    with team.connect("alice", "work") as alice:
        alice["x"] = 1
        alice.register_function(tt.function(lambda x: x + 1).trace(tt.TensorSpec((), int)), "f")
        with team.connect("root") as root, team.connect("bob") as bob:
            assert (alice.user, bob.user) == ("alice", "bob")
            for other in (bob, root):
                assert other.list_contexts() == []
                with pytest.raises(LookupError, match="no context is named 'work'"):
                    other.delete_context("work")
        with team.connect("bob", "work") as bob:
            assert list(bob) == []
            with pytest.raises(LookupError):
                bob.execute("f", tt.asarray(1))
            bob.delete_context("work")
        assert alice["x"] == 1
        alice.delete_context("work")


@pytest.mark.parametrize("user", ["bob", "root"])
def test_a_stolen_attachment_is_as_unknown_as_an_invented_one(team, user):
    with team.connect("alice") as alice:
        x = tt.arange(3)
        stolen = alice._attachment.link.welcome.attachment

        def answers(attachment):
            requests = {
                "Attach": iter([pb.ClientMessage(hello={"attachment": attachment})]),
                "Upload": iter([pb.Chunk(upload={"attachment": attachment})]),
            }
            for method in METHODS:
                if "attachment" in method.input_type.fields_by_name:
                    requests[method.name] = method.input_type._concrete_class(attachment=attachment)
            team.call(user, "CloseContext", requests.pop("CloseContext"))
            for method, request in requests.items():
                with fails(StatusCode.NOT_FOUND) as caught:
                    list(team.call(user, method, request))
                yield caught.value.details().replace(attachment, "")

        assert list(answers(stolen)) == list(answers(stolen[:9] + "0" * 32))
        assert_matches(x, np.arange(3))


def test_revoking_ends_work_streams_and_transfers_and_keeps_names(team):
    add(team, "carol")
    with team.connect("bob"):
        neighbours = tt.ones(2)
        carol = team.connect("carol", "kept")
        carol["x"] = 5
        carol.sync()
        looping = endless_loop(tt.ones(MIB))
        attachment = carol._attachment.link.welcome.attachment
        waiting = team.call(
            "carol", "Download", pb.DownloadRequest(attachment=attachment, after_sequence=99)
        )
        assert eventually(lambda: team.status_of("carol").queued_ops)
        team.file.revoke("carol")
        with pytest.raises(PermissionError, match="revoked") as caught:
            looping.resolve()
        assert team.tokens["carol"] not in str(caught.value)
        with fails(StatusCode.UNAUTHENTICATED, "revoked"):
            next(waiting)
        with pytest.raises(PermissionError):
            team.connect("carol")
        assert eventually(lambda: team.status_of("carol").memory_used == 8)
        assert_matches(neighbours, np.ones(2))
    add(team, "carol")
    with team.connect("carol", "kept") as carol:
        assert carol["x"] == 5


def test_no_batch_is_taken_once_revoke_has_returned(team):
    for user in ("dan", "erin", "frank"):
        add(team, user)
        with team.connect(user):
            x = tt.ones(1)
            assert x + 1 == 2
            team.file.revoke(user)
            with pytest.raises(PermissionError, match="revoked"):
                (x + 1).resolve()


def test_revoking_ends_a_stream_that_says_nothing(team):
    add(team, "grace")
    outgoing = queue.SimpleQueue()
    welcome = team.call(
        "grace", "CreateContext", pb.CreateContextRequest(protocol_version=PROTOCOL_VERSION)
    )
    outgoing.put(pb.ClientMessage(hello={"attachment": welcome.attachment}))
    stream = team.call("grace", "Attach", iter(outgoing.get, None))
    next(stream)
    team.file.revoke("grace")
    with fails(StatusCode.UNAUTHENTICATED, "revoked"):
        next(stream)
    outgoing.put(None)


def test_removing_the_token_file_revokes_everyone(tmp_path):
    with Team(tmp_path) as team, team.connect("alice"):
        looping = endless_loop(tt.ones(1))
        team.file.path.unlink()
        with pytest.raises(PermissionError, match="revoked"):
            looping.resolve()


def test_a_damaged_token_file_changes_nothing_for_a_running_server(team):
    good = team.file.path.read_bytes()
    with team.connect("alice"):
        try:
            team.file.path.write_bytes(good[:50])
            assert_matches(tt.ones(1), [1.0])
            team.connect("bob").close()
        finally:
            team.file.path.write_bytes(good)


def test_wrong_tokens_are_limited_and_lock_out_only_a_guessable_one(tmp_path):
    with Team(tmp_path, "--max-failed-logins", "3", env={"TELETENSOR_TOKEN": "sesame"}) as team:
        for _ in range(3):
            with pytest.raises(PermissionError, match="refused the token"):
                tt.connect(team.url, token="wrong")
        for token in ("wrong", "sesame"):
            with pytest.raises(tt.Error, match=r"3 wrong tokens.*--max-failed-logins") as caught:
                tt.connect(team.url, token=token)
            assert caught.value.code is StatusCode.RESOURCE_EXHAUSTED
        assert team.call("root", "GetStatus", pb.Empty()).failed_logins == 5


def test_a_user_sees_only_their_own_status_and_stops_only_their_own_work(team):
    with team.connect("alice", "secret") as alice, team.connect("bob"):
        alice["x"] = tt.zeros(MIB, tt.uint8, device=alice.devices()[0])
        alice.sync()
        seen = team.call("bob", "GetStatus", pb.Empty())
        assert [x.name for x in seen.users] == ["bob"] and "secret" not in str(seen)
        assert not seen.calls
        [context] = [x for x in team.status_of("alice").contexts if x.name == "secret"]
        assert (context.clients, context.connected, context.names) == (1, 1, 1)
        assert context.memory_used == MIB
        for method in ("CancelContext", "EndContext"):
            with fails(StatusCode.NOT_FOUND):
                team.call("bob", method, admin_pb2.ContextRequest(id=context.id, delete=True))
        assert list(alice) == ["x"]
        alice.delete_context("secret")


def test_an_administrator_cancels_closes_and_deletes(team):
    add(team, "heidi")
    heidi = team.connect("heidi", "job")
    heidi["x"] = x = tt.ones(3)
    heidi.sync()
    looping = endless_loop(x)
    heidi._attachment.flush()
    assert eventually(lambda: team.status_of("heidi").contexts[0].busy_seconds > 0.05)
    request = admin_pb2.ContextRequest(id=team.status_of("heidi").contexts[0].id)
    team.call("root", "CancelContext", request)
    with pytest.raises(RuntimeError, match="cancelled"):
        looping.resolve()
    assert_matches(x + 1, [2.0] * 3)
    looping = endless_loop(x)
    team.call("root", "EndContext", request)
    with pytest.raises(ConnectionError, match="closed by 'root'"):
        looping.resolve()
    with team.connect("heidi", "job") as again:
        assert_matches(again["x"], np.ones(3))
    request.delete = True
    team.call("root", "EndContext", request)
    assert eventually(lambda: team.status_of("heidi").memory_used == 0)
    assert not team.status_of("heidi").contexts and not team.status_of("heidi").handles


@contextlib.contextmanager
def publisher_and_reader(team):
    with team.connect("alice", "data") as alice, team.connect("bob") as bob:
        try:
            yield alice, bob
        finally:
            alice.delete_context("data")


def test_a_published_array_is_one_copy_that_nobody_else_can_change(team):
    data = np.asfortranarray(np.arange(MIB, dtype=float).reshape(1024, -1))
    with publisher_and_reader(team) as (alice, bob):
        alice["set"], alice["private"] = data, 1
        assert dict(bob.published) == {}
        alice.publish("set")
        assert list(bob.published) == ["alice/set"] and "alice/private" not in bob.published
        x = bob.published["alice/set"]
        assert_matches(x[3:5].sum(axis=1), data[3:5].sum(axis=1))
        assert bob.stats().live_bytes == team.status_of("bob").memory_used == 0
        for write in (lambda: x.__setitem__(0, 1), lambda: x[0].__iadd__(1), x.sort):
            with pytest.raises(ValueError, match=r"read-only.*published"):
                write()
        own = x.copy()
        own += 1
        # A client that ignores the rule only gets a copy.
        unguarded = tt.TensorHandle(bob.published["alice/set"]._cell)
        unguarded[0] = -1
        assert unguarded[0, 0] == -1
        assert_matches(alice["set"], data)
        assert_matches(x, data)


def test_a_publication_follows_its_name(team):
    with publisher_and_reader(team) as (alice, bob):
        alice["w"] = w = tt.Variable(tt.zeros(2, device=alice.devices()[0]))
        alice.publish("w")
        before = bob.published["alice/w"]
        w += 1
        w[0] = 5
        alice.sync()
        assert not isinstance(before, tt.Variable)
        assert_matches(before, [0.0, 0.0])
        assert_matches(bob.published["alice/w"], [5.0, 1.0])
        alice.unpublish("w")
        with pytest.raises(KeyError, match="nothing is published as 'alice/w'"):
            bob.published["alice/w"]
        assert_matches(before, [0.0, 0.0])
        alice.publish("w")
        del alice["w"]
        alice["w"] = 1
        alice.sync()
        assert len(bob.published) == 0


def test_what_cannot_be_published(team):
    with publisher_and_reader(team) as (alice, bob):
        with pytest.raises(KeyError, match="nothing is named 'x'"):
            alice.publish("x")
        alice["x"] = 1
        alice.publish("x")
        with pytest.raises(KeyError, match="has not published"):
            bob.unpublish("alice/x")
        with team.connect("alice") as other:
            other["x"] = other["y"] = 2
            with pytest.raises(ValueError, match="'data' has already published 'x'"):
                other.publish("x")
            other.publish("y")
        assert eventually(lambda: list(bob.published) == ["alice/x"])


def test_a_reader_pays_for_what_its_owner_has_dropped(team):
    def used():
        gc.collect()
        bob.sync()
        whole = team.call("root", "GetStatus", pb.Empty())
        return [
            team.status_of(user).memory_used // MIB for user in ("alice", "bob")
        ], whole.memory_used // MIB

    with publisher_and_reader(team) as (alice, bob):
        alice["set"] = tt.ones(4 * MIB, tt.uint8, device=alice.devices()[0])
        alice.publish("set")
        first, second = bob.published["alice/set"], bob.published["alice/set"]
        assert used() == ([4, 0], 4)
        del alice["set"]
        assert used() == ([0, 4], 4)
        assert first.sum() == 4 * MIB
        del first, second
        assert used() == ([0, 0], 0)


def team_on(state, **options):
    return Team(state, "--state-dir", str(state), **options)


def test_owners_and_publications_survive_a_restart(tmp_path):
    with team_on(tmp_path) as team:
        for user, value in (("alice", 1), ("bob", 2)):
            with team.connect(user, "work") as ctx:
                ctx["x"] = ctx["y"] = value
                ctx.publish("x")
                ctx.checkpoint()
    team.file.path.unlink()
    with team_on(tmp_path) as team, team.connect("bob", "work") as bob:
        assert {name: int(x) for name, x in bob.published.items()} == {"alice/x": 1, "bob/x": 2}
        assert bob["y"] == 2 and bob.list_contexts() == ["work"]
        assert team.status_of("alice").checkpoint_bytes > 0


def test_the_samples_of_both_formats_open(tmp_path):
    state = shutil.copytree(SAMPLES / "state_v1", tmp_path / "state")
    shutil.copytree(SAMPLES / "state_v2", state, dirs_exist_ok=True)
    with team_on(state, users=("alice", "bob", "default")) as team:
        with team.connect("default") as owner_of_old_ones:
            assert "other" in owner_of_old_ones.list_contexts()
        with team.connect("alice", "survey") as alice:
            assert list(alice) == ["shared", "private"] and alice["private"] == 7
        with team.connect("bob") as bob:
            assert bob.list_contexts() == [] and list(bob.published) == ["alice/shared"]
            assert_matches(bob.published["alice/shared"], np.arange(6.0).reshape(2, 3))


def test_the_first_token_added_to_a_running_server_works(tmp_path):
    with Server("--state-dir", str(tmp_path)) as server:
        token = TokenFile(tmp_path / "tokens.json").add("alice", is_admin=False)
        with tt.connect(server.address, token=token) as alice, tt.connect(server.url) as own:
            assert (alice.user, own.user) == ("alice", "default")


def test_a_server_whose_root_holds_its_state_stays_one_users(tmp_path):
    with Server("--state-dir", str(tmp_path), "--root", f"all={tmp_path}") as server:
        token = TokenFile(tmp_path / "tokens.json").add("alice", is_admin=False)
        with pytest.raises(PermissionError):
            tt.connect(server.address, token=token)
        tt.connect(server.url).close()


@pytest.mark.parametrize("exposed", ["--state-dir", "--token-file"])
def test_a_teams_root_may_not_hold_the_servers_secrets(tmp_path, exposed):
    (tmp_path / "root").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "root")
    flags = ["--root", f"all={tmp_path}/link"]
    for flag in ("--state-dir", "--token-file"):
        flags += [flag, tmp_path / ("root/kept" if flag == exposed else "elsewhere")]
    result = refused_start(*flags)
    assert result.returncode == 1 and "the root 'all' would let every user read" in result.stderr


def test_an_unknown_method_needs_the_token_too(team):
    call = team.channel.unary_unary("/teletensor.v1.Teletensor/Nothing")
    for metadata, code in (([], "UNAUTHENTICATED"), (team.metadata_of("bob"), "UNIMPLEMENTED")):
        with fails(grpc.StatusCode[code]):
            call(b"", metadata=metadata, timeout=30)


def test_a_users_token_in_the_servers_environment_is_still_revoked(tmp_path):
    file = TokenFile(tmp_path / "tokens.json")
    token = file.add("bob", is_admin=False)
    file.add("alice", is_admin=False)
    with Server("--token-file", str(file.path), env={"TELETENSOR_TOKEN": token}) as server:
        with tt.connect(server.url, token=token, new=True) as context:
            assert context.user == "bob"
        file.revoke("bob")
        with pytest.raises(tt.Error, match="revoked"):
            tt.connect(server.url, token=token, new=True)
