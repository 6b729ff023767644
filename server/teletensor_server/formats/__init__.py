from teletensor_protocol.v1 import formats_pb2
from teletensor_server.files.roots import Roots
from teletensor_server.steps import Job
from teletensor_server.table import TensorTable


def load(
    roots: Roots, table: TensorTable, request: formats_pb2.LoadRequest, job: Job
) -> formats_pb2.LoadResponse:
    raise NotImplementedError


def save(roots: Roots, table: TensorTable, request: formats_pb2.SaveRequest, job: Job) -> None:
    raise NotImplementedError
