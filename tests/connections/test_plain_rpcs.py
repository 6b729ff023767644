"""The service, driven by the generated stubs alone."""

import queue
import random
import struct

import pytest
from google.protobuf import text_format
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from support import fails
from teletensor_protocol import PROTOCOL_VERSION
from teletensor_protocol.v1 import data_pb2, service_pb2_grpc
from teletensor_protocol.v1 import service_pb2 as pb

M = data_pb2.Tensor(dtype="float32", shape=[2, 2], data=struct.pack("<4f", 1, 2, 3, 4))
X = 'parameters {name: "x" spec {dtype: "float32" shape {dims: [2, 2]}}}'


class Client:
    def __init__(self, channel, server, version=PROTOCOL_VERSION):
        self.channel, self.metadata = channel, server.metadata
        self.stub = service_pb2_grpc.TeletensorStub(channel)
        self.welcome = self.send("CreateContext", pb.CreateContextRequest(protocol_version=version))
        self.attachment = self.welcome.attachment

    def send(self, method, request):
        return getattr(self.stub, method)(request, metadata=self.metadata, timeout=30)

    def call(self, method, **fields):
        described = pb.DESCRIPTOR.services_by_name["Teletensor"].methods_by_name[method]
        request = getattr(pb, described.input_type.name)(attachment=self.attachment, **fields)
        return self.send(method, request)

    def execute(self, op, *inputs, **attrs):
        inputs = [{"id": x} if isinstance(x, int) else {"literal": x} for x in inputs]
        attrs = {name: data_pb2.Literal(**value) for name, value in attrs.items()}
        return [x.id for x in self.call("Execute", op=op, inputs=inputs, attrs=attrs).outputs]

    def floats(self, tensor_id):
        [tensor] = self.call("Resolve", ids=[tensor_id]).tensors
        return [x for (x,) in struct.iter_unpack("<f", tensor.data)]

    def register(self, text):
        function = text_format.Parse(f"version: 1 {text}", data_pb2.FunctionDef())
        self.call("RegisterFunction", function=function)

    def upload(self, *pieces, tensor=None, **header):
        tensor = tensor or {"dtype": "float32", "shape": [2, 2]}
        opening = pb.Chunk(upload={"attachment": self.attachment, "tensor": tensor, **header})
        return self.send("Upload", iter([opening, *(pb.Chunk(data=x) for x in pieces)]))

    def attach(self, **hello):
        outgoing = queue.SimpleQueue()
        outgoing.put(pb.ClientMessage(hello={"attachment": self.attachment, **hello}))
        incoming = self.send("Attach", iter(outgoing.get, None))
        assert next(incoming).credit == self.welcome.credit
        return lambda **fields: outgoing.put(pb.ClientMessage(**fields)), incoming


@pytest.fixture
def client(server):
    with server.open_channel() as channel:
        client = Client(channel, server)
        yield client
        client.call("CloseContext")


@pytest.fixture
def m(client):
    return client.execute("identity", {"tensor_value": M})[0]


def test_the_handshake(client):
    welcome = client.welcome
    assert (welcome.protocol_version, welcome.backend, welcome.devices) == (3, "numpy", ["cpu:0"])
    assert "matmul" in welcome.ops
    with fails(StatusCode.FAILED_PRECONDITION, "protocol version 99 is too new"):
        client.send("CreateContext", pb.CreateContextRequest(protocol_version=99))


@pytest.mark.parametrize(("version", "answer"), [(0, 1), (1, 3), (2, 3)])
def test_an_older_version_has_the_plain_rpcs_but_not_the_stream(server, version, answer):
    with server.open_channel() as channel:
        client = Client(channel, server, version)
        assert client.welcome.protocol_version == answer  # the SDK stops at a newer one
        [m] = client.execute("identity", {"tensor_value": M})
        hello = {"attachment": client.attachment}
        for batch in (None, {"sequence": 1, "code": [-m]}):
            with fails(StatusCode.FAILED_PRECONDITION, "Upgrade teletensor on the client"):
                next(client.send("Attach", iter([pb.ClientMessage(hello=hello, batch=batch)])))
        assert client.floats(m) == [1, 2, 3, 4]
        client.call("CloseContext")


def test_execute_resolve_summarize_and_release(client, m):
    [product] = client.execute("matmul", m, m)
    [halved] = client.execute("multiply", product, {"float_value": 0.5})
    [least] = client.execute("min", m, axis={"list_value": {"items": [{"int_value": 1}]}})
    assert [client.floats(x) for x in (halved, least)] == [[3.5, 5, 7.5, 11], [1, 3]]
    assert client.call("Summarize", id=least).text == "[1. 3.]"
    assert len(client.execute("unstack", m)) == 2
    assert client.execute("assert", m) == []
    client.call("Release", ids=[product, halved, least])
    assert client.call("GetStats") == pb.Stats(live_tensors=3, live_bytes=16)


def test_names(client, m):
    client.call("SetName", name="m", id=m)
    client.call("Release", ids=[m])
    assert client.call("ListNames").names == ["m"]
    kept = client.call("GetName", name="m")
    assert (kept.tensor.shape, client.floats(kept.id)) == ([2, 2], [1, 2, 3, 4])
    client.call("DeleteName", name="m")
    assert client.call("ListNames").names == []


def test_a_late_cancel_spares_later_batches(client, m):
    client.call("Cancel", through_sequence=1)
    send, incoming = client.attach()
    negative = {"define": {"number": 2, "op": "negative", "inputs": ["TENSOR"], "outputs": [{}]}}
    send(batch={"sequence": 1, "commands": [negative], "code": [0, 0, 2, 10, m], "reads": [10]})
    assert next(incoming).reply.read_failure.code == StatusCode.CANCELLED.value[0]
    send(batch={"sequence": 2, "code": [w for i in range(11, 9999) for w in (2, i, m)]})
    client.call("Cancel", through_sequence=1)
    assert next(incoming).reply.failed == []


def test_functions(client, m):
    client.register(
        f"""name: "twice" {X} results: "b"
        nodes {{name: "b" op: "identity" inputs {{ref: "a:0"}}}}
        nodes {{name: "a" op: "multiply" inputs {{ref: "x"}} inputs {{scalar {{int_value: 2}}}}}}"""
    )
    client.register(
        f'name: "f" {X} results: "a" nodes {{name: "a" op: "twice" inputs {{ref: "x"}}}}'
    )
    assert client.floats(*client.execute("f", m)) == [2, 4, 6, 8]
    assert len(client.call("GetFunction", name="twice").nodes) == 2
    client.call("RemoveFunction", name="f")
    with fails(StatusCode.NOT_FOUND, "'f'"):
        client.execute("f", m)


def node(name, op, *refs):
    return f'nodes {{name: "{name}" op: "{op}" {" ".join(f"inputs {{ref: {r!r}}}" for r in refs)}}}'


@pytest.mark.parametrize(
    ("body", "code", "text"),
    [
        (node("a", "add", "x", "b") + node("b", "abs", "a"), "INVALID_ARGUMENT", "cycle"),
        (node("a", "abs", "a"), "INVALID_ARGUMENT", "cycle"),
        (node("a", "abs", "ghost"), "INVALID_ARGUMENT", "dangling reference 'ghost'"),
        (node("a", "abs", "x") + 'results: "a:1"', "INVALID_ARGUMENT", "dangling reference 'a:1'"),
        (node("a", "abs", "x:-1"), "INVALID_ARGUMENT", "malformed reference"),
        (node("x", "abs", "x"), "INVALID_ARGUMENT", "duplicate name"),
        (node("a", "add", "x"), "INVALID_ARGUMENT", "takes 2 inputs"),
        (node("a", "bitwise_invert", "x"), "INVALID_ARGUMENT", "not supported for the input types"),
        ('parameters {name: "y" spec {dtype: "object"}}', "INVALID_ARGUMENT", "dtype 'object'"),
        (node("a", "eval", "x"), "NOT_FOUND", "'eval'"),
        (node("a", "f", "x"), "NOT_FOUND", "'f'"),
    ],
)
def test_a_function_is_validated_at_registration(client, body, code, text):
    with fails(StatusCode[code], text):
        client.register(f'name: "f" {X} {body}')
    client.register(f'name: "f" {X}')


def test_calls_nest_only_so_deep(client):
    client.register(f'name: "f0" {X}')
    with fails(StatusCode.RESOURCE_EXHAUSTED, "nest"):
        for n in range(100):
            client.register(f'name: "f{n + 1}" {X} {node("a", f"f{n}", "x")}')


def ints(*values):
    return {"list_value": {"items": [{"int_value": n} for n in values]}}


def tensor(**fields):
    return {"tensor_value": {"dtype": "float32", **fields}}


def window(c, m, offset, shape, strides):
    attrs = {"order": ints(0, 1), "shape": ints(*shape), "strides": ints(*strides)}
    return c.execute("strided_view", m, {"int_value": offset}, **attrs)


@pytest.mark.parametrize(
    ("code", "request_"),
    [
        ("NOT_FOUND", lambda c, m: c.execute("abs", 999)),
        ("NOT_FOUND", lambda c, m: c.execute("load", m)),
        ("NOT_FOUND", lambda c, m: c.execute("é" * 50_000, m)),
        ("NOT_FOUND", lambda c, m: c.call("Release", ids=[m, 999])),
        ("NOT_FOUND", lambda c, m: c.call("Execute", op="abs", inputs=[{"id": m}], device="gpu:0")),
        ("NOT_FOUND", lambda c, m: c.send("Sync", pb.SyncRequest(attachment="x" * 50_000))),
        ("NOT_FOUND", lambda c, m: list(c.call("Download", ids=[999]))),
        ("INVALID_ARGUMENT", lambda c, m: c.execute("abs", {})),
        ("INVALID_ARGUMENT", lambda c, m: c.execute("abs", {"string_value": "x"})),
        ("INVALID_ARGUMENT", lambda c, m: c.execute("abs", {"big_int_value": "z" * 50_000})),
        ("INVALID_ARGUMENT", lambda c, m: c.execute("abs", tensor(shape=[3], data=b"1"))),
        ("INVALID_ARGUMENT", lambda c, m: c.execute("abs", tensor(shape=[-1]))),
        ("INVALID_ARGUMENT", lambda c, m: c.execute("abs", tensor(shape=[2**30], data=b""))),
        ("INVALID_ARGUMENT", lambda c, m: c.execute("abs", tensor(shape=[0, 0], order=[0, 0]))),
        ("INVALID_ARGUMENT", lambda c, m: c.execute("astype", m, dtype={"dtype_value": "O"})),
        ("INVALID_ARGUMENT", lambda c, m: c.execute("astype", m, dtype={"string_value": "O"})),
        ("INVALID_ARGUMENT", lambda c, m: c.execute("add", m, m, out=tensor(data=bytes(4)))),
        ("INVALID_ARGUMENT", lambda c, m: c.execute("zeros", shape=ints(2**62, 2**62))),
        ("INVALID_ARGUMENT", lambda c, m: c.execute("zeros", shape=ints(*[1] * 1000))),
        ("INVALID_ARGUMENT", lambda c, m: window(c, m, 1, [4], [1])),
        ("INVALID_ARGUMENT", lambda c, m: window(c, m, 0, [2], [-1])),
        ("INVALID_ARGUMENT", lambda c, m: window(c, m, 0, [5], [2**62])),
        ("INVALID_ARGUMENT", lambda c, m: c.upload(bytes(17))),
        ("INVALID_ARGUMENT", lambda c, m: c.upload(bytes(4), id=50, offset=4)),
        ("INVALID_ARGUMENT", lambda c, m: c.send("Upload", iter([]))),
        ("INVALID_ARGUMENT", lambda c, m: list(c.call("Download", ids=[m], offset=17))),
        ("RESOURCE_EXHAUSTED", lambda c, m: c.execute("zeros", shape=ints(10**13))),
        ("RESOURCE_EXHAUSTED", lambda c, m: c.upload(tensor={"dtype": "int8", "shape": [10**14]})),
    ],
)
def test_a_bad_request_gets_a_status_and_harms_nothing(client, m, code, request_):
    with fails(StatusCode[code]):
        request_(client, m)
    assert client.floats(m) == [1, 2, 3, 4]
    assert client.call("GetStats") == pb.Stats(live_tensors=1, live_bytes=16)


@pytest.mark.parametrize("method", ["Execute", "CreateContext", "Download", "Upload", "Attach"])
def test_bytes_that_are_no_message(client, method):
    call = client.channel.stream_stream(f"/teletensor.v1.Teletensor/{method}")
    with fails(StatusCode.INVALID_ARGUMENT, "not a valid message"):
        list(call(iter([b"\xff\xff\xff"]), metadata=client.metadata, timeout=30))


def test_transfers_go_on_from_an_offset(client):
    first = client.upload(M.data[:3], M.data[3:6])
    with fails(StatusCode.FAILED_PRECONDITION, "not finished"):
        client.floats(first.id)
    assert client.upload(id=first.id).received == 6
    assert client.upload(M.data[4:], id=first.id, offset=4).received == 16
    header, *rest = client.call("Download", ids=[first.id], offset=5)
    assert (header.tensor.shape, b"".join(chunk.data for chunk in rest)) == ([2, 2], M.data[5:])


ADD = {"define": {"number": 2, "op": "add", "inputs": ["TENSOR", "INT"], "outputs": [{}]}}


def test_a_batch_runs_once_and_its_reply_is_kept_until_acknowledged(client, m):
    batch = {"sequence": 1, "commands": [ADD], "code": [0, 0, 2, 10, m, 5, -m], "reads": [10]}
    send, incoming = client.attach()
    send(batch=batch)
    reply = next(incoming).reply
    assert struct.unpack("<4f", reply.tensors[0].data) == (6, 7, 8, 9)

    send, replayed = client.attach(server_id=client.welcome.server_id)
    with fails(StatusCode.ABORTED, "taken over"):
        next(incoming)
    assert next(replayed).reply == reply
    send(batch=batch)
    send(batch={"sequence": 2, "reads": [10]}, acknowledged=1)
    second = next(replayed).reply
    assert second == pb.Reply(sequence=2, tensors=reply.tensors, spare_bytes=second.spare_bytes)
    send(batch={"sequence": 9})
    with fails(StatusCode.INVALID_ARGUMENT, "expected batch 3"):
        next(replayed)
    with fails(StatusCode.ABORTED, "restarted"):
        client.attach(server_id="another")


def test_credit_is_enforced(client):
    send, incoming = client.attach()
    send(batch={"sequence": 1, "op_count": client.welcome.credit.ops})
    assert next(incoming).reply.sequence == 1
    send(batch={"sequence": 2})
    with fails(StatusCode.RESOURCE_EXHAUSTED, "without credit"):
        next(incoming)


def test_heartbeats_health_and_cancel_do_not_queue_behind_work(client):
    [big] = client.execute("zeros", shape=ints(700, 700))
    matmul = {"define": {"number": 2, "op": "matmul", "inputs": ["TENSOR"] * 2, "outputs": [{}]}}
    hours = [word for i in range(10, 100_000) for word in (2, i, big, big, -i)]
    send, incoming = client.attach()
    send(
        batch={"sequence": 1, "commands": [matmul], "code": [0, 0, *hours[:-1]], "reads": [99_999]}
    )
    send(heartbeat=True)
    assert next(incoming).HasField("credit")
    health = health_pb2_grpc.HealthStub(client.channel)
    assert health.Check(health_pb2.HealthCheckRequest(), timeout=30).status == 1
    client.call("Cancel")
    assert next(incoming).reply.read_failure.code == StatusCode.CANCELLED.value[0]
    client.call("Sync")
    assert client.call("Summarize", id=client.execute("sum", big)[0]).text == "0.0"


def test_random_batches_harm_nothing(client, m):
    rng = random.Random(0)
    send, incoming = client.attach()
    refused = 0
    for sequence in range(1, 500):
        words = [rng.choice([0, 0, 2, 2, 2, 3, m, 7, 8, -7, -8, 2**62]) for _ in range(12)]
        batch = {"code": words[: rng.randrange(12)], "commands": [ADD] * rng.randrange(2)}
        send(batch={"sequence": sequence, "reads": [7], **batch}, acknowledged=sequence - 1)
        refused += next(incoming).reply.HasField("malformed")
    assert refused > 100
    assert client.floats(m) == [1, 2, 3, 4]


def test_every_call_but_health_needs_the_token(client):
    health = health_pb2_grpc.HealthStub(client.channel)
    request = health_pb2.HealthCheckRequest(service="teletensor.v1.Teletensor")
    assert health.Check(request, timeout=30).status == health_pb2.HealthCheckResponse.SERVING
    for method in pb.DESCRIPTOR.services_by_name["Teletensor"].methods_by_name:
        call = client.channel.stream_stream(f"/teletensor.v1.Teletensor/{method}")
        for metadata in ([], [("authorization", "Bearer wrong")]):
            with fails(StatusCode.UNAUTHENTICATED):
                list(call(iter([b""]), metadata=metadata, timeout=30))


def test_reflection(client):
    reflect = reflection_pb2_grpc.ServerReflectionStub(client.channel).ServerReflectionInfo
    questions = [{"list_services": ""}, {"file_containing_symbol": "teletensor.v1.Teletensor"}]
    requests = (reflection_pb2.ServerReflectionRequest(**q) for q in questions)
    services, files = reflect(requests, metadata=client.metadata, timeout=30)
    names = {service.name for service in services.list_services_response.service}
    assert {"teletensor.v1.Teletensor", "grpc.health.v1.Health"} <= names
    assert b"RegisterFunction" in files.file_descriptor_response.file_descriptor_proto[0]
