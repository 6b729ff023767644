"""What stands in for the outputs of a record that has failed."""

import functools
from collections.abc import Sequence
from typing import Any

from teletensor_protocol import errors
from teletensor_protocol.errors import CancelledError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.engine.numbered import NumberedOp
from teletensor_server.engine.table import Entry, Failed, TensorTable
from teletensor_server.ir.steps import specs_of
from teletensor_server.runtime.memory import Value

_MAX_CHECKED = 64


class BatchFailures:
    """Those of one batch, which its reply reports."""

    def __init__(self, table: TensorTable, batch: pb.Batch, reply: pb.Reply) -> None:
        self._table, self._batch, self._reply = table, batch, reply

    @functools.cached_property
    def _checks(self) -> set[int]:
        return set(self._batch.checks[:])

    def outputs_of(
        self, op: NumberedOp, output: int, operands: Sequence[Any], error: Exception
    ) -> list[Entry]:
        """They have the first failure among its inputs, if there is one."""
        if op.falls_back and (good := [x for x in operands if isinstance(x, Value)]):
            return [good[0]]
        count = op.output_count
        new = [x for x in operands[:count] if isinstance(x, Value)]
        has_failed_old = op.replaces and any(isinstance(x, Failed) for x in operands[count:])
        if has_failed_old and op.promises(specs_of(new)):  # nothing of the old is needed
            return [*new]
        failure = next((x.failure for x in operands if isinstance(x, Failed)), None)
        if failure is None:
            failure = self.originate(error, output)
        elif not failure.origin:  # an unknown id or an unfinished upload: it is this op's fault
            failure = self.originate(errors.of_kind(failure.kind, failure.message), output)
        olds = [operands[index] for index in op.replaced] or [None] * count
        olds = [x.last_good if isinstance(x, Failed) else x for x in olds]
        return [Failed(failure, x if isinstance(x, Value) else None) for x in olds]

    def originate(self, error: Exception, origin: int) -> pb.Failure:
        failure = errors.to_failure(error, origin)
        self._reply.failed.append(origin)
        if origin in self._checks and len(self._reply.checked) < _MAX_CHECKED:
            self._reply.checked.append(failure)
        elif not isinstance(error, CancelledError):
            self._table.note_failure(failure)
        return failure
