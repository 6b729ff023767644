"""The values that a context keeps under names, and the variables that its clients share."""

import functools
import os
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np

from teletensor import _compound, _loading
from teletensor._array.variable import Variable
from teletensor._core import dispatch
from teletensor._core.device_target import PlacementPriority
from teletensor._core.sharing import AliasCell, NamedCell, is_contended
from teletensor._core.values import Cell, StateCell, TapeKey, Value, VariableCell
from teletensor._handles import views
from teletensor._handles.apply import read, target_in, upload
from teletensor._handles.handle import TensorHandle
from teletensor._labels import refuse_labelled
from teletensor._remote.attachment import Attachment
from teletensor._session import nests
from teletensor._tracing.definition import FunctionDef
from teletensor._transport import sites
from teletensor._xarray import labelled
from teletensor_protocol import functions, labels, ops, specs, tensors
from teletensor_protocol.errors import (
    InvalidKeyError,
    InvalidTypeError,
    NoGradientError,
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
        self._named: weakref.WeakValueDictionary[tuple[str, int], NamedCell]  # by name and serial
        self._named = weakref.WeakValueDictionary()
        self._last_tape_keys: weakref.WeakValueDictionary[tuple[str, int], TapeKey]
        self._last_tape_keys = weakref.WeakValueDictionary()
        # Of the arrays that were named while a tape watched them.
        self._tape_keys: dict[str, TapeKey] = {}
        self._given: dict[str, weakref.WeakSet[Value]] = {}  # what this client set each name to

    def set(self, name: str, x: Any) -> None:
        functions.check_name(name)
        # `ctx[name] += y` ends by setting the name to the array that it has just updated.
        cell = x._cell if isinstance(x, TensorHandle) and x._view is None else None
        is_own = isinstance(cell, NamedCell) and cell.name == name and bool(cell.shared_key)
        if dispatch.active_trace.get() is not None:
            if is_own:
                return None
            raise StateError(
                f"a traced function cannot set the name {quote(name)}: return the value, or "
                "update a named variable"
            )
        if (callable(x) and not isinstance(x, _compound.Compound)) or isinstance(x, FunctionDef):
            raise InvalidTypeError(
                f"a name holds arrays, variables and generators. To keep a function, use "
                f"ctx.register_function(f.trace(...), {quote(name)})"
            )
        if nests.is_nest(x):
            return self._set_nest(name, x)
        with translating(f"name {quote(name)}"):
            _refuse_foreign(x)
            if isinstance(x, Variable):
                value = self._share(x)
            else:
                value = self._attachment.receive(x._cell.value) if is_own else self._present(x)
        self._attachment.post(lasting=True, set_name=pb.SetNameRequest(name=name, id=value.id))
        self._given[name] = weakref.WeakSet([value])
        self._tape_keys.pop(name, None)
        if (
            value.tape_key
            and not (is_own or isinstance(x, Variable))
            and dispatch.active_tapes.get()
        ):
            self._tape_keys[name] = value.tape_key
        return None

    def _set_nest(self, name: str, nest: Any) -> None:
        members: list[Value] = []

        def keep(x: Any) -> Any:
            if isinstance(x, _compound.Compound):
                return {"compound": x._kind, "parts": nests.describe(x._parts(), keep)}
            if labels.is_labelled(x):
                return {"labelled": list(map(keep, labelled.take_apart(x)))}
            _refuse_foreign(x)
            if nests.is_generator(x):
                members.append(self._share(x._state_in(self._attachment)))
                members.append(self._share(x._spawned_in(self._attachment)))
                return {"member": len(members) - 1, "seed": x._seed()}
            members.append(self._share(x) if isinstance(x, Variable) else self._present(x))
            return {"member": len(members)}

        with translating(f"name {quote(name)}"):
            structure = self._present(np.frombuffer(nests.describe(nest, keep).encode(), np.uint8))
        ids = [x.id for x in members]
        request = pb.SetNameRequest(name=name, id=structure.id, is_nest=True, members=ids)
        self._attachment.post(lasting=True, set_name=request)
        self._given[name] = weakref.WeakSet(members)
        for index, value in enumerate(members, 1):
            self._tape_keys.pop(_member(name, index), None)
            if value.tape_key and dispatch.active_tapes.get():
                self._tape_keys[_member(name, index)] = value.tape_key

    def holding_copy(self, cell: Cell) -> str | None:
        """A name that was set to the cell's present value, and would not follow its updates."""
        names = (name for name, values in list(self._given.items()) if cell.value in values)
        return None if is_contended(cell) else next(names, None)

    def _present(self, x: Any) -> Value:
        attachment = self._attachment
        if isinstance(x, TensorHandle):
            return read(x, attachment)
        return attachment.receive(upload(x, target_in(attachment, [x])))

    def to_keep(self, x: TensorHandle, *, is_updated: bool = False) -> Value:
        """What a registered function keeps of a whole array that it has captured.

        One that it updates, such as a generator's state, becomes one array for all clients.
        So does a named array, since any of them can write to it.
        """
        is_shared = isinstance(x._cell, VariableCell | NamedCell)
        return self._share(x) if is_shared or is_updated else self._present(x)

    def _share(self, x: TensorHandle) -> Value:
        attachment, cell = self._attachment, x._cell
        while isinstance(cell, AliasCell):
            cell = cell.origin
        if cell.value.owner.priority == PlacementPriority.CUSTOM:
            raise UnsupportedError(
                f"an array that is updated on {x.device} exists only in this client, so the "
                "server cannot keep it"
            )
        attachment.receive(cell.value)  # refuses another context's
        cell.prepare_write()

        def share() -> Value:
            key = cell.shared_key or os.urandom(16)
            info = pb.VariableInfo(key=key, trainable=cell.value.ensure_tape_key().is_trainable)
            new = self._post_share(cell, key, pb.Share(variable=info))
            if isinstance(cell, VariableCell):
                self._cells[key] = cell
            if isinstance(x, Variable) and x._cell is cell:
                self._variables[key] = x
            return new

        return attachment.atomic(share)

    def _post_share(self, cell: Cell, key: bytes, request: pb.Share) -> Value:
        old = cell.value
        new = Value(old.owner, self._attachment.reserve_ids(1), old.spec, old.site)
        new.tape_key, request.id, request.output = old.ensure_tape_key(), old.id, new.id
        self._attachment.post(share=request)
        cell.warn_readers()
        cell.shared_key, cell.value = key, new
        return new

    def _join(self, cell: NamedCell) -> None:
        """From now on the cell stands for the named array, and not for one of its values."""

        def join() -> None:
            if not cell.shared_key:  # or another thread has
                self._post_share(cell, os.urandom(16), pb.Share(name=cell.name, serial=cell.serial))

        self._attachment.atomic(join)

    def _named_cell(self, value: Value, name: str, serial: int) -> NamedCell:
        """Look-ups of one array have one cell, so that each sees what the others write."""
        cell = self._named.get((name, serial))
        if cell is None:
            cell = NamedCell(value, name, serial, self._join, self._last_tape_keys)
            self._named[name, serial] = cell
            return cell
        # Another client may have written to it, or an update of this one's failed.
        value.tape_key = cell.value.ensure_tape_key()
        cell.warn_readers()
        cell.value = value
        if cell.shared_key:
            self._post_share(cell, cell.shared_key, pb.Share(name=name, serial=serial))
        return cell

    def get(self, name: str) -> Any:
        value, kept = self._fetch("get_name", name)
        while kept.nest.size > len(kept.nest.members):
            value, kept = self._fetch("get_name", name, kept.nest.size)
        if not kept.HasField("nest"):
            return self._named_handle(value, kept, name)
        values = [
            Value(self._attachment, x.id, specs.UNKNOWN, value.site) for x in kept.nest.members
        ]

        def leaf(record: dict[str, Any]) -> Any:
            if "compound" in record:
                return _compound.rebuild(record["compound"], nests.rebuild(record["parts"], leaf))
            if "labelled" in record:
                text, *members = map(leaf, record["labelled"])
                return labelled.rebuild(text, members)
            index = record["member"]
            found = values[index - 1], kept.nest.members[index - 1]
            if "seed" in record:
                spawned = self.handle_on(values[index], kept.nest.members[index])
                return self._generator(*found, _noted(spawned), record["seed"])
            return self._named_handle(*found, _member(name, index))

        return nests.rebuild(kept.nest.structure, leaf)

    def _generator(self, value: Value, kept: pb.Kept, spawned: Any, seed: Any) -> Any:
        _loading.preload("teletensor.random")
        from teletensor.random import Generator

        value.spec = tensors.decode_header(kept.tensor)
        value.owner = self._attachment.devices.find(kept.device)
        cell = StateCell(value)
        cell.shared_key = kept.variable.key
        return Generator._on(_noted(TensorHandle(cell)), spawned, seed)

    def _named_handle(self, value: Value, kept: pb.Kept, name: str) -> TensorHandle:
        x, serial = self.handle_on(value, kept, name.partition("\t")[0]), kept.serial
        if isinstance(x, Variable):
            return _noted(x)
        cell = self._attachment.atomic(lambda: self._named_cell(x._cell.value, name, serial))
        value = cell.value
        if tape_key := self._tape_keys.get(name):
            stored = value.without_data()
            stored.tape_key = tape_key
            for tape in dispatch.active_tapes.get():
                rule = functools.partial(_refuse_gradient, name)
                tape.observe(ops.control.identity, (), [stored], [value], rule)
        return _noted(TensorHandle(cell))

    def get_published(self, name: str) -> TensorHandle:
        x = self.handle_on(*self._fetch("get_published", name), name)
        return _noted(views.read_only(x, "it is a published array. Write into a copy"))

    def _fetch(self, command: str, name: str, spare_ids: int = 0) -> tuple[Value, pb.Kept]:
        attachment = self._attachment
        first = attachment.reserve_ids(1 + spare_ids)
        value = Value(attachment, first, specs.UNKNOWN, sites.caller(1))
        request = pb.NameRequest(name=_existing(name), output=first, spare_ids=spare_ids)
        return value, attachment.request(counted=True, **{command: request}).kept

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
                value.tape_key = TapeKey(is_trainable=kept.variable.trainable)
                cell = self._cells[key] = VariableCell(value, key)
            else:
                cell.value = value  # in case an update of its own had failed
            return self._variables.setdefault(key, Variable._on(cell, name))

        return self._attachment.atomic(find)

    def delete(self, name: str) -> None:
        self._attachment.request(delete_name=pb.NameRequest(name=_existing(name)))
        self._given.pop(name, None)

    def publish(self, name: str, *, withdraw: bool = False) -> None:
        self._attachment.request(publish=pb.PublishRequest(name=_existing(name), withdraw=withdraw))

    def has(self, name: Any, *, published: bool = False) -> bool:
        return _can_exist(name) and bool(self._listing(published, name).names)

    def count(self, *, published: bool = False) -> int:
        return self._listing(published, "").count

    def list(self, *, published: bool = False) -> list[str]:
        return list(self._listing(published).names)

    def _listing(self, published: bool, only: str | None = None) -> pb.Names:
        command = {"list_published" if published else "list_names": pb.ListNamesRequest(only=only)}
        return self._attachment.request(counted=True, **command).names


class Published(Mapping[str, TensorHandle]):
    """The arrays that users have published, as read-only handles, by "USER/NAME"."""

    def __init__(self, names: Names) -> None:
        self._names = names

    def __getitem__(self, name: str) -> TensorHandle:
        return self._names.get_published(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.list(published=True))

    def __len__(self) -> int:
        return self._names.count(published=True)

    def __contains__(self, name: object) -> bool:
        return self._names.has(name, published=True)

    def __repr__(self) -> str:
        return "<teletensor published arrays>"  # a repr never waits for the server


def _member(name: str, index: int) -> str:
    """As the server knows it."""
    return f"{name}\t{index}"


def _refuse_foreign(x: Any) -> None:
    refuse_labelled(x)
    if hasattr(type(x), "standard_normal") and not nests.is_generator(x):
        raise InvalidTypeError("NumPy's generator draws here: use one from tt.random.default_rng")


def _noted(x: TensorHandle) -> TensorHandle:
    """The name may hold something else at a function's next call."""
    if (trace := dispatch.active_trace.get()) is not None:
        trace.note_volatile(x._cell)
    return x


def _refuse_gradient(name: str, use: object) -> Any:
    raise NoGradientError(
        f"no gradient passes through the name {quote(name)}: use the handle that it was set to, "
        "or tt.stop_gradient if a constant is what you want"
    )


def _can_exist(name: Any) -> TypeGuard[str]:
    return isinstance(name, str) and name.isprintable()


def _existing(name: Any) -> str:
    if not _can_exist(name):
        raise InvalidKeyError(f"nothing is named {quote(name)}")
    return name
