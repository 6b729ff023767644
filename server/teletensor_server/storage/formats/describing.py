"""What `tt.info` shows of a file."""

import json
from typing import Any

import numpy as np

from teletensor_protocol import MAX_MESSAGE_BYTES, dtypes
from teletensor_protocol.errors import LimitError
from teletensor_protocol.v1.formats_pb2 import LoadResponse
from teletensor_server.storage.formats.stored import UNNAMED, Contents, named


def describe(contents: Contents) -> LoadResponse:
    response = LoadResponse()
    for name, x in named(contents).items():
        response.descriptions.add(
            name=name or UNNAMED,
            shape=x.shape,
            dtype=dtypes.NAMES[x.dtype] if x.is_known else "",
            chunk=x.chunk,
            dimensions=x.dimensions,
            columns=x.labels,
            is_text=x.categories is not None,
            attributes=json.dumps(
                {**x.attributes, **({"sparse": x.sparse.kind} if x.sparse else {})}, default=_plain
            ),
            problem=x.problem,
        )
    if response.ByteSize() > MAX_MESSAGE_BYTES // 2:
        raise LimitError("its description is too long to send: choose a part with key=")
    return response


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.tolist() if isinstance(value, np.ndarray | np.number | np.bool) else str(value)
