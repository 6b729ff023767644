from teletensor_protocol.v1 import files_pb2
from teletensor_server.files.roots import Roots
from teletensor_server.steps import Job
from teletensor_server.table import TensorTable


class FileCalls:
    """One attachment's. These run on its queue, one at a time."""

    def __init__(self, roots: Roots, table: TensorTable) -> None:
        pass

    def run(self, request: files_pb2.FileRequest, job: Job) -> files_pb2.FileResponse:
        raise NotImplementedError

    def close(self) -> None:
        """The attachment has ended."""
