"""`Call` as the manual shows it: from grpcurl, from Node, and of a model."""

import json
import os
import shutil
import subprocess
import urllib.parse

import grpc
import numpy as np
import pytest

import teletensor as tt
from support import COMMAND, ROOT, Server, blocks, read_page, run_python
from support.calling import Caller, as_array, as_bytes, refused, register

PAGE = "docs/calling.md"


@pytest.fixture(scope="module")
def environment(server):
    """That of a shell, once the example's own client has left."""
    example = read_page("examples/serve_function.py")
    result = run_python(example, env={"TELETENSOR_ADDRESS": server.url})
    assert (result.returncode, result.stderr) == (0, "")
    yield {**os.environ, "ADDRESS": server.address, "TOKEN": server.token}
    with tt.connect(server.url, new=True) as ctx:
        ctx.delete_context("flowers")


def test_the_manual_shows_the_examples_as_they_are():
    assert blocks(PAGE, "python") in read_page("examples/serve_function.py")
    assert blocks(PAGE, "js") in read_page("examples/call_function.js")


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_from_grpcurl(environment):
    command = ["sh", "-ec", blocks(PAGE, "sh")]
    output = subprocess.check_output(command, env=environment, text=True, timeout=60)
    listing, end = json.JSONDecoder().raw_decode(output)
    petals = {"name": "petals", "dtype": "float32", "shape": [-1, 2]}
    assert listing["functions"][0]["inputs"] == [petals]
    assert json.loads(output[end:]) == json.loads(blocks(PAGE, "json"))


@pytest.mark.large
@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_from_node(environment):
    def node(*arguments):
        variables = {**environment, "PROTOS": str(ROOT / "protos"), "no_grpc_proxy": "127.0.0.1"}
        options = {"capture_output": True, "text": True, "timeout": 60}
        return subprocess.run(["node", *arguments], env=variables, check=False, **options)

    if node("-e", "['grpc-js', 'proto-loader'].map(x => require.resolve('@grpc/' + x))").returncode:
        pytest.skip("NODE_PATH has no @grpc/grpc-js and @grpc/proto-loader")
    result = node(ROOT / "examples/call_function.js")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "species [ 0, 2 ]\ndistance [ 0.25, 0.25 ]\n"


@pytest.mark.large
def test_a_server_that_is_its_own_worker():
    command, pipes = [COMMAND, "serve", "--embedded"], dict.fromkeys(["stdin", "stdout"], -1)
    with subprocess.Popen(command, text=True, **pipes) as process:
        url = process.stdout.readline().strip()
        address, _, query = url.partition("?")
        metadata = [("authorization", f"Bearer {urllib.parse.parse_qs(query)['token'][0]}")]
        with tt.connect(url, name="own", new=True) as ctx:
            register(ctx, "double", lambda x: 2 * x, ((), "f8"))
        with grpc.insecure_channel(address) as channel:
            call = Caller(channel, metadata, "own")
            assert [call("double", [n]) for n in range(3)] == [0, 2, 4]
            with refused("INVALID_ARGUMENT", "missing"):
                call("double")


@pytest.mark.large
def test_a_named_model_after_a_restart(tmp_path):
    pytest.importorskip("onnxruntime")
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["": 17]>
        affine (float[N, 2] x, float[2] shift) => (float[N, 2] y, float[N, 2] z) <float[1] k = {3}>
        { y = Mul(x, k)  z = Add(y, shift) }"""
    (tmp_path / "models").mkdir()
    onnx.save(onnx.parser.parse_model(text), tmp_path / "models/affine.onnx")
    state = "--state-dir", str(tmp_path / "state")
    with (
        Server(*state, "--root", f"models={tmp_path}/models") as server,
        tt.connect(server.url, name="served", new=True) as ctx,
    ):
        ctx["affine"] = model = tt.load_model("models/affine.onnx")
        register(ctx, "total", lambda x: model(x, x[0])[1].sum(), ((None, 2), "f4"))
    with Server(*state) as server, server.open_channel() as channel:
        call = Caller(channel, server.metadata, "served")
        signature = call.signatures()["affine"]
        assert signature.kind == "model"
        assert [(x.name, x.shape) for x in signature.inputs] == [("x", [-1, 2]), ("shift", [2])]
        for n in range(3):
            shift = as_bytes(np.float32([n, 0]), name="shift")
            results = call.results("affine", shift, {"name": "x", "values": [1, 2, 3, 4]})
            found = {x.name: as_array(x).tolist() for x in results}
            assert found == {"y": [[3, 6], [9, 12]], "z": [[3 + n, 6], [9 + n, 12]]}
            assert call("total", [n, 1]) == 4 * (n + 1)
        with refused("INVALID_ARGUMENT", "model 'affine': the input 'shift' is missing"):
            call("affine", [1, 2])
        with tt.connect(server.url, name="served", new=True) as ctx:
            del ctx["affine"]
        with refused("NOT_FOUND", "there are ['total']"):
            call("affine", [1, 2], [0, 0])
