"""The values that a context keeps under names, and the variables that its clients share."""

import os
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from teletensor._contexts.attachment import Attachment
from teletensor._core import dispatch
from teletensor._core.place import Pull
from teletensor._core.values import Cell, Mark, Value, VariableCell
from teletensor._functions.definition import FunctionDef
from teletensor._handles import views
from teletensor._handles.handle import TensorHandle
from teletensor._handles.variable import Variable
from teletensor._wire import sites
from teletensor_protocol import functions, specs, tensors
from teletensor_protocol.errors import (
    InvalidKeyError,
    InvalidTypeError,
    StateError,
    UnsupportedError,
    quote,
    translating,
)
from teletensor_protocol.v1 import service_pb2 as pb


class Names:
    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        # By their keys. A trace can keep a variable's cell after the variable has gone.
        self._variables: weakref.WeakValueDictionary[bytes, Variable]
        self._variables = weakref.WeakValueDictionary()
        self._cells: weakref.WeakValueDictionary[bytes, Cell] = weakref.WeakValueDictionary()

    def set(self, name: str, x: Any) -> None:
        functions.check_name(name)
        if dispatch.active_trace.get() is not None:
            raise StateError(
                f"a traced function cannot set the name {quote(name)}: return the value, or "
                "update a named variable"
            )
        if callable(x) or isinstance(x, FunctionDef):
            raise InvalidTypeError(
                f"a name holds an array or a variable. To keep a function, use "
                f"ctx.register_function(f.trace(...), {quote(name)})"
            )
        with translating(f"name {quote(name)}"):
            value = self.to_keep(x)
        self._attachment.post(lasting=True, set_name=pb.SetNameRequest(name=name, id=value.id))

    def to_keep(self, x: Any) -> Value:
        """x's present value or, if it is a variable, what stands for that on the server."""
        attachment = self._attachment
        if not isinstance(x, TensorHandle):
            return attachment.receive(dispatch.upload(x, dispatch.target_in(attachment, [x])))
        if type(x._cell) is not VariableCell:
            return dispatch.read(x, attachment)
        if x._cell.value.owner.pull == Pull.CUSTOM:
            raise UnsupportedError(
                f"a variable on {x.device} exists only in this client, so the server cannot keep it"
            )
        cell = dispatch.cell_in(attachment, x._cell)
        assert isinstance(cell, VariableCell)

        def share() -> Value:
            key, old = cell.shared_key or os.urandom(16), cell.value
            new = Value(old.owner, attachment.reserve_ids(1), old.spec, old.site)
            info = pb.VariableInfo(key=key, trainable=old.marked().is_trainable)
            attachment.post(share=pb.Share(id=old.id, output=new.id, variable=info))
            cell.shared_key, cell.value, self._cells[key] = key, new, cell
            if isinstance(x, Variable):
                self._variables[key] = x
            return new

        return attachment.together(share)

    def get(self, name: str) -> TensorHandle:
        return self._fetch("get_name", name)

    def get_published(self, name: str) -> TensorHandle:
        x = self._fetch("get_published", name)
        return views.read_only(x, "it is a published array. Write into a copy")

    def _fetch(self, command: str, name: str) -> TensorHandle:
        attachment = self._attachment
        value = Value(attachment, attachment.reserve_ids(1), specs.UNKNOWN, sites.caller(1))
        request = pb.NameRequest(name=_existing(name), output=value.id)
        x = self.handle_on(value, attachment.request(counted=True, **{command: request}).kept, name)
        if (trace := dispatch.active_trace.get()) is not None:
            trace.note_volatile(x._cell)
        return x

    def handle_on(self, value: Value, kept: pb.Kept, name: str | None = None) -> TensorHandle:
        """The same variable always gives the same object, so that tapes and traces know it."""
        value.spec = tensors.decode_header(kept.tensor)
        value.owner = self._attachment.devices.find(kept.device)
        if not kept.HasField("variable"):
            return TensorHandle(Cell(value))

        def find() -> Variable:
            key = kept.variable.key
            cell = self._cells.get(key)
            if cell is None:
                value.mark = Mark(is_trainable=kept.variable.trainable)
                cell = self._cells[key] = VariableCell(value, key)
            else:
                cell.value = value  # in case an update of its own had failed
            return self._variables.setdefault(key, Variable._on(cell, name))

        return self._attachment.together(find)

    def delete(self, name: str) -> None:
        self._attachment.request(delete_name=pb.NameRequest(name=_existing(name)))

    def publish(self, name: str, *, withdraw: bool = False) -> None:
        self._attachment.request(publish=pb.PublishRequest(name=_existing(name), withdraw=withdraw))

    def list_published(self) -> list[str]:
        return list(self._attachment.request(list_published=pb.ListNamesRequest()).names.names)

    def list(self) -> list[str]:
        return list(self._attachment.request(list_names=pb.ListNamesRequest()).names.names)


class Published(Mapping[str, TensorHandle]):
    """The arrays that users have published, as read-only handles, by "USER/NAME"."""

    def __init__(self, names: Names) -> None:
        self._names = names

    def __getitem__(self, name: str) -> TensorHandle:
        return self._names.get_published(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.list_published())

    def __len__(self) -> int:
        return len(self._names.list_published())

    def __repr__(self) -> str:
        return "<teletensor published arrays>"  # a repr never waits for the server


def _existing(name: Any) -> str:
    if not (isinstance(name, str) and name.isprintable()):
        raise InvalidKeyError(f"nothing is named {quote(name)}")
    return name
