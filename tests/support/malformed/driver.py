"""Sends alice's bad requests to a server that bob also uses, and judges each answer."""

import collections
import contextlib
import os
import random
import resource
import shutil
from typing import NamedTuple

import grpc
import numpy as np
from google.protobuf import message_factory, text_format
from google.protobuf.message import DecodeError

import teletensor as tt
from support import Team
from support.malformed import ops as malformed_ops
from support.malformed import requests, values
from support.malformed.requests import BOBS_NAME, INVALID, SHARED_NAME, VALID
from teletensor_protocol import PROTOCOL_VERSION, ops
from teletensor_protocol.v1 import service_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["Teletensor"]
SECRET = np.frombuffer(b"what bob alone may read." * 2, "u1")
PUBLISHED = np.arange(6.0).reshape(2, 3)
_DEADLINE_SECONDS = 20
_MAX_PROCESS_BYTES = 3 << 29  # so that a fault cannot take the machine with it
_FAULTS = {"INTERNAL", "UNKNOWN", "DEADLINE_EXCEEDED", "UNAVAILABLE"}
_CODES = {code.value[0]: code.name for code in grpc.StatusCode}
# The last is NumPy's: it was asked for memory that nobody had reserved.
_NEVER_SAID = ["Traceback", 'File "', "site-packages", "teletensor_server", "Unable to allocate"]
KEPT_NAME = "anchor"
_WEIGHTS = {"Attach": 12, "Execute": 6, "RegisterFunction": 8, "File": 8, "Load": 4, "Upload": 3}
_WEIGHTS["Call"] = 4
_WORDS = [SHARED_NAME, f"bob/{SHARED_NAME}", "bob", "kept", "double", "stop", "x", "y", "y:1"]
_WORDS += ["int8", "complex64", "bool", "add", "sum", "concat", "out/x.npz", "data/x.csv", "out"]
_WORDS += ["out/exit", "out/pipe.npy", "csv", "npz", "utf-16", "idna", "punycode", ",", '"']


class Case(NamedTuple):
    rpc: str
    messages: list[bytes]
    is_invalid: bool = False
    metadata: list | None = None  # alice's


class Bob(NamedTuple):
    attachment: str
    context_ids: list[str]


def _serialized(request):
    messages = request if isinstance(request, list) else [request]
    return [x.SerializeToString(deterministic=True) for x in messages]


def _parsed(rpc, messages):
    """Those that can be."""
    kind = message_factory.GetMessageClass(SERVICE.methods_by_name[rpc].input_type)
    for data in messages:
        with contextlib.suppress(DecodeError):
            yield kind.FromString(data)


def _is_fair(case):
    """A mutation may not wait for a batch that never comes, nor name a path of this machine's."""
    for part in (x for message in _parsed(case.rpc, case.messages) for x in values.walk(message)):
        if getattr(part, "after_sequence", 0) > 1:
            return False
        if part.DESCRIPTOR.file.name.endswith(("files.proto", "formats.proto")):
            texts = [x for _, x in part.ListFields() if isinstance(x, str)]
            if any(x.startswith("/") or "://" in x or x.count("..") > 1 for x in texts):
                return False
    return True


def _failures_in(response):
    for part in values.walk(response):
        if isinstance(part, pb.Failure):
            yield _CODES[part.code]
        elif isinstance(part, pb.Reply) and part.failed:
            yield "FAILED"


class Driver:
    def __init__(self, folder, cleanup):
        self.folder = folder
        self.sent = collections.Counter()  # by RPC, and whether it was refused
        for name in ("data", "out", "outside", "server"):
            (folder / name).mkdir()
        self.log = folder / "server" / "log"
        flags = ["--memory-limit", "64MiB", "--max-failed-logins", "1000000"]
        flags += ["--root", f"data={folder}/data", "--writable-root", f"out={folder}/out"]
        flags += ["--state-dir", str(folder / "server" / "state")]
        log = cleanup.enter_context(self.log.open("w"))
        self.server = cleanup.enter_context(Team(folder / "server", *flags, stderr=log))
        if hasattr(resource, "prlimit"):
            self.server.set_limit(resource.RLIMIT_DATA, _MAX_PROCESS_BYTES)
        self.channel = cleanup.enter_context(self.server.open_channel())
        self._hidden = [*_NEVER_SAID, str(folder), *self.server.tokens.values()]
        self._hidden = [*(text.encode() for text in self._hidden), SECRET[:24].tobytes()]
        with self.server.connect("alice") as ctx:
            self.uses = malformed_ops.collect(ctx, random.Random(0))
            self.loadable = self._write_files()
        self.bob = self._settle_bob()
        # So that her worker is the same one throughout.
        self.kept = cleanup.enter_context(self.server.connect("alice", KEPT_NAME))

    def _write_files(self):
        for suffix in requests.SUFFIXES:
            x = tt.asarray(PUBLISHED)
            with contextlib.suppress(NotImplementedError):  # the server lacks its library
                tt.save(
                    f"out/x.{suffix}", {"x": x} if suffix in ("npz", "safetensors", "h5") else x
                )
                (self.folder / f"out/x.{suffix}").rename(self.folder / f"data/x.{suffix}")
        loadable = sorted(f"data/{name}" for name in os.listdir(self.folder / "data"))
        np.save(self.folder / "outside/secret.npy", SECRET)
        np.save(self.folder / "data/objects.npy", np.array([{}]))
        for name, dtype in {"giant": "<f8", "dates": "M8[s/0]"}.items():
            with open(self.folder / f"data/{name}.npy", "wb") as file:
                header = {"descr": dtype, "fortran_order": False, "shape": (2**50,)}
                np.lib.format.write_array_header_1_0(file, header)
        return loadable

    def _settle_bob(self):
        for name in (SHARED_NAME, BOBS_NAME):
            attachment = self.call(
                "CreateContext",
                pb.CreateContextRequest(protocol_version=PROTOCOL_VERSION, name=name),
                "bob",
            )
            attachment = attachment.attachment
            private = requests.function(BOBS_NAME, requests.node("y", "constant", value=SECRET))
            commands = [requests.put(999, SECRET), requests.put(1, PUBLISHED)]
            commands += [{"set_name": {"name": BOBS_NAME, "id": 999}}]
            commands += [{"set_name": {"name": SHARED_NAME, "id": 1}}]
            commands += [{"register_function": {"function": x}} for x in (private, requests.DOUBLE)]
            commands += [{"publish": {"name": SHARED_NAME}}] * (name == BOBS_NAME)
            self.call("Attach", requests.stream(attachment, requests.batch(*commands)), "bob")
        return Bob(attachment, [x.id for x in self.status("bob").contexts])

    def _exchange(self, rpc, messages, metadata):
        """The responses, and the error that ended them."""
        method, responses = SERVICE.methods_by_name[rpc], []
        kind = message_factory.GetMessageClass(method.output_type)
        path, options = f"/{SERVICE.full_name}/{rpc}", {"timeout": _DEADLINE_SECONDS}
        options["metadata"] = metadata
        try:
            if rpc in ("Attach", "Upload"):
                responses.extend(self.channel.stream_stream(path)(iter(messages), **options))
            elif rpc == "Download":
                responses.extend(self.channel.unary_stream(path)(messages[0], **options))
            else:
                responses.append(self.channel.unary_unary(path)(messages[0], **options))
        except grpc.RpcError as error:
            return list(map(kind.FromString, responses)), error
        return list(map(kind.FromString, responses)), None

    def call(self, rpc, request, user="alice"):
        """A request that has to succeed."""
        responses, error = self._exchange(rpc, _serialized(request), self.server.metadata_of(user))
        assert error is None, f"{rpc}: {error}"
        return responses[-1]

    def status(self, user):
        [status] = self.call("GetStatus", pb.Empty(), user).users
        return status

    def send(self, case):
        """Returns the errors' codes, and what is wrong with the answer."""
        metadata = self.server.metadata_of("alice") if case.metadata is None else case.metadata
        responses, error = self._exchange(case.rpc, case.messages, metadata)
        codes = [code for response in responses for code in _failures_in(response)]
        said, shown = b"".join(_serialized(responses)), responses
        if error is not None:
            codes.append(error.code().name)
            shown = error.details()
            said += f"{shown} {error.trailing_metadata()}".encode()
        self.sent[case.rpc, bool(codes)] += 1
        asked = b"".join(case.messages)
        wrongs = [f"it says {x}" for x in self._hidden if x in said and x not in asked]
        wrongs += [f"it is {code}" for code in _FAULTS.intersection(codes)]
        if case.is_invalid and not codes:
            wrongs.append("it is no error")
        return codes, f"{', '.join(wrongs)}: {str(shown)[-600:]}" if wrongs else ""

    def bobs_things(self):
        def ask(rpc, kind, **fields):
            return self.call(rpc, kind(attachment=self.bob.attachment, **fields), "bob")

        things = [ask("Resolve", pb.ResolveRequest, ids=[1, 999]), ask("Sync", pb.SyncRequest)]
        for name in ask("ListNames", pb.ListNamesRequest).names:
            kept = ask("GetName", pb.NameRequest, name=name).id
            things += [name, ask("Resolve", pb.ResolveRequest, ids=[kept])]
            ask("Release", pb.ReleaseRequest, ids=[kept])
        things += [ask("GetFunction", pb.FunctionRequest, name=x) for x in (BOBS_NAME, "double")]
        things.append(ask("ListPublished", pb.ListNamesRequest))
        return [*things, [(x.id, x.names, x.clients) for x in self.status("bob").contexts]]

    def counts(self):
        """What the server says it holds."""
        status = self.call("GetStatus", pb.Empty(), "root")
        held = ("memory_used", "handles", "functions", "queued_ops", "queued_bytes")
        counts = {(x.name, field): getattr(x, field) for x in status.users for field in held}
        counts |= {(x.name, "contexts"): len(x.contexts) for x in status.users}
        counts["checkpoints"] = sum(x.checkpoint_bytes for x in status.users if x.name == "alice")
        return {**counts, "memory": status.memory_used, "state": status.state}

    def files_outside(self):
        """All but the writable root and the server's own files."""
        found = [x for name in ("data", "outside") for x in (self.folder / name).rglob("*")]
        contents = {x: (x.stat().st_mtime_ns, x.is_file() and x.read_bytes()) for x in found}
        return contents, sorted(os.listdir(self.folder))


class Scene:
    """One of alice's contexts and a writable root, both as new, for some requests to work on."""

    def __init__(self, driver, seed):
        self.r = random.Random(seed)
        self.driver, self.bob = driver, driver.bob
        self.folder, self.loadable = driver.folder, driver.loadable
        (self.folder / "out/exit").symlink_to("../outside")
        (self.folder / "out/loop").symlink_to("loop")
        os.mkfifo(self.folder / "out/pipe.npy")
        self.context = self.fresh()
        self.attachment = self.spare(self.context)
        driver.call("Attach", requests.setting_up(self.attachment))

    def __enter__(self):
        return self

    def __exit__(self, kind, *exception):
        if kind is None:
            for context in self.driver.status("alice").contexts:
                if context.name == KEPT_NAME:
                    continue
                request = requests.admin_pb2.ContextRequest(id=context.id, delete=True)
                self.driver.call("EndContext", request)
        for path in (self.folder / "out").iterdir():
            with contextlib.suppress(FileNotFoundError):  # the server clears its own
                is_folder = path.is_dir() and not path.is_symlink()
                shutil.rmtree(path, ignore_errors=True) if is_folder else path.unlink()

    def fresh(self):
        return f"n{self.r.getrandbits(48):012x}"

    def unknown_id(self):
        return self.r.randrange(2**41, 2**52)

    def spare(self, name=""):
        return self.driver.call(
            "CreateContext", pb.CreateContextRequest(protocol_version=PROTOCOL_VERSION, name=name)
        ).attachment

    def spare_context_id(self):
        name = self.fresh()
        self.spare(name)
        return next(x.id for x in self.driver.status("alice").contexts if x.name == name)

    def job(self):
        request = VALID["SubmitJob"](self)
        return self.driver.call("SubmitJob", request).name

    def unfinished_upload(self):
        header, data, _ = VALID["Upload"](self)
        header.upload.id = self.unknown_id()
        return self.driver.call("Upload", [header, data]).id

    def new_file(self, suffix="", data=b""):
        path = f"out/{self.fresh()}{suffix}"
        (self.folder / path).write_bytes(data)
        return path

    def new_folder(self):
        path = f"out/{self.fresh()}"
        (self.folder / path).mkdir()
        return path

    def use(self, name=None):
        name = name or self.r.choice(sorted(self.driver.uses))
        return self.r.choice(self.driver.uses[name])

    def valid(self, rpc):
        return Case(rpc, _serialized(VALID[rpc](self)))

    def invalid(self, rpc):
        r, how = self.r, self.r.random()
        if rpc in INVALID and how < 0.8:
            return Case(rpc, _serialized(r.choice(INVALID[rpc])(self)), is_invalid=True)
        request = VALID[rpc](self)
        first = request[0] if isinstance(request, list) else request
        holder = next((x for x in values.walk(first) if hasattr(x, "attachment")), None)
        how = r.randrange(4)
        if how < 2 and holder is not None and rpc != "CloseContext":  # closing twice is no error
            bobs, own = self.bob.attachment, holder.attachment
            holder.attachment = r.choice([bobs, bobs, own[:-1], own + " ", r.choice(values.TEXTS)])
            return Case(rpc, _serialized(request), is_invalid=True)
        messages = _serialized(request)
        if how == 2:
            return Case(rpc, messages, is_invalid=True, metadata=self._bad_metadata())
        at = r.randrange(len(messages))
        messages[at] = values.unparsable(r, messages[at])
        return Case(rpc, messages, is_invalid=True)

    def _bad_metadata(self):
        token = self.driver.server.tokens["alice"]
        texts = ["", "Bearer", "Bearer ", token, f"Basic {token}", f"Bearer {token[:-1]}"]
        texts += [f"Bearer {token}x", f"Bearer {token.swapcase()}", "Bearer " + "%n" * 3000]
        texts += [f"Bearer {self.bob.attachment}"]
        other = [[], [("authorization-bin", b"\xff\0")], [("user", "root"), ("token", token)]]
        return self.r.choice([*other, *([("authorization", text)] for text in texts)])

    def mutated(self, rpc):
        r, words = self.r, [*_WORDS, self.bob.attachment, *self.bob.context_ids]
        while True:
            request = VALID[rpc](self)
            parts = request if isinstance(request, list) else [request]
            if rpc == "CloseContext" and r.random() < 0.3:
                request.attachment = self.bob.attachment
            is_bytewise = r.random() < 0.35
            for _ in range(0 if is_bytewise else r.choice([1, 1, 2, 4])):
                values.mutate_field(r, r.choice(parts), words)
            messages = _serialized(parts)
            if is_bytewise:
                at = r.randrange(len(messages))
                messages[at] = values.mutate_bytes(r, messages[at])
            if len(messages) > 1 and r.random() < 0.1:
                messages = r.choices(messages, k=r.randint(0, 5))
            if _is_fair(Case(rpc, messages)):
                return Case(rpc, messages)

    def extreme(self, op):
        r, use = self.r, self.use(op)
        how = r.random()
        if how < 0.25:
            use = r.choice([use, malformed_ops.extreme(r, use)])
            return Case(
                "RegisterFunction", _serialized(requests.declared(self, use, is_vague=True))
            )
        rpc, build = ("Execute", requests.execute) if how < 0.9 else ("Attach", requests.packed)
        return Case(rpc, _serialized(build(self, malformed_ops.extreme(r, use))))

    def cases(self, op_names):
        """A case for each of the ops, each followed by one for some RPC."""
        rpcs = [rpc for rpc in VALID for _ in range(_WEIGHTS.get(rpc, 1))]
        for name in op_names:
            yield self.extreme(name)
            rpc, how = self.r.choice(rpcs), self.r.random()
            if rpc == "Load" and how < 0.25:
                yield Case(rpc, _serialized(requests.damaged_load(self)))
            else:
                yield self.invalid(rpc) if how < 0.6 else self.mutated(rpc)


def turns_of_ops(seed):
    """Every op in turn. Those with attributes have more to go wrong, and get more turns."""
    names = [x for x, op in sorted(ops.CATALOGUE.items()) for _ in range(1 + len(op.keywords) // 2)]
    while True:
        random.Random(seed).shuffle(names)
        yield from names


def describe(case):
    texts = [
        text_format.MessageToString(x, as_one_line=True) for x in _parsed(case.rpc, case.messages)
    ]
    return f"{case.rpc} {[x[:3000] for x in texts]}\nas bytes: {[x[:300] for x in case.messages]}"
