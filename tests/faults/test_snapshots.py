"""A checkpoint among updates. It is held open in this process, where timing would not do."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import SAMPLES, eventually
from teletensor_protocol import specs
from teletensor_protocol.v1.data_pb2 import FunctionDef
from teletensor_protocol.v1.service_pb2 import VariableInfo
from teletensor_server.backends.backend import Backend
from teletensor_server.backends.device import HOST, Device
from teletensor_server.backends.on_numpy import steps
from teletensor_server.contexts.context import Context
from teletensor_server.engine import variables
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.limits import Limits
from teletensor_server.runtime.memory import Budget, Value
from teletensor_server.runtime.shared_slots import SharedSlot
from teletensor_server.runtime.users import User
from teletensor_server.storage.checkpoints import arrays, disk, saving
from teletensor_server.storage.checkpoints.folder import Folder
from teletensor_server.storage.checkpoints.pace import Pace

SHAPE = (20, 50)
NBYTES = 8000
ARRAY = np.arange(1000.0).reshape(SHAPE)


class FullCard(Device):
    """Its arrays are not in the server's memory, and it has no room for a copy."""

    is_numpy = is_in_host_memory = False

    def to_numpy(self, array):
        return array.copy("K")

    def copy(self, array, order):
        raise MemoryError


class Scene:
    def __init__(self, path, room, device=None):
        """`room` is in arrays."""
        given = dict.fromkeys(Limits.__dataclass_fields__, 1 << 30)
        limits = Limits(**given | {"memory_limit": int(room * NBYTES) + 64})
        self.context = Context(
            User("default", limits, Budget(limits.memory_limit)), Backend("numpy", [HOST]), "work"
        )
        self.account = self.context.new_account()
        self.folder, self.out_of_time, self.device = Folder(path), threading.Event(), device
        self.pace = Pace()

    def value(self, array):
        spec = specs.spec_of(array, array.dtype)._replace(device=self.device)
        value = Value(self.account, spec, spec.nbytes)
        value.array = array.copy("K")
        return value

    def name(self, name, array, is_variable=True):
        slot = SharedSlot(
            self.value(array), VariableInfo(key=name.encode()) if is_variable else None
        )
        self.context.set(name, slot)
        return slot

    def update(self, slot, kernel):
        operands, entries, job = [slot], {}, Job(self.account, cancelled=False)

        def run():
            [entries[1]] = steps._updating(kernel, None)(job, operands)

        variables.run_on_values(run, lambda: False, operands, [0], entries, 1, job)

    def increment(self, slot):
        self.update(slot, lambda x: np.add(x, 1, out=x))

    @contextlib.contextmanager
    def updating(self, slot):
        began, may_end = threading.Event(), threading.Event()

        def kernel(x):
            began.set()
            may_end.wait(20)
            x += 1

        with ThreadPoolExecutor(1) as pool:
            update = pool.submit(self.update, slot, kernel)
            try:
                assert began.wait(20)
                yield
            finally:
                may_end.set()
            update.result()

    def save(self, is_whole=True):
        saving.save(self.context, self.folder, self.pace, self.out_of_time, is_whole)

    @contextlib.contextmanager
    def saving(self):
        """The checkpoint waits for a variable's update until the block ends."""
        with ThreadPoolExecutor(1) as pool:
            with self.updating(self.name("slow", np.zeros(1))):
                checkpoint = pool.submit(self.save)
                assert eventually(lambda: self.account.server.snapshots)
                yield
            checkpoint.result()
        assert not self.account.server.snapshots

    def on_disk(self):
        manifest = json.loads((self.folder.path / "manifest.json").read_text())
        names = manifest["contents"]["names"]
        return {name: np.load(self.folder.path / x["file"]).tolist() for name, x in names.items()}


@pytest.mark.parametrize("device", [None, FullCard("gpu:0")], ids=["cpu", "gpu"])
@pytest.mark.parametrize("room", [1, 2])
def test_an_update_stays_in_place_and_out_of_the_checkpoint(tmp_path, room, device):
    scene = Scene(tmp_path, room, device)
    v = scene.name("v", ARRAY)
    buffer = v.value.array.ctypes.data
    with scene.saving():
        scene.increment(v)
        scene.increment(v)
        assert v.value.array.ctypes.data == buffer
        assert bool([*tmp_path.glob("v-*")]) == (room == 1)  # it waits for the disk only if it must
    assert scene.on_disk() == {"v": ARRAY.tolist(), "slow": [1]}
    assert scene.account.server.used == NBYTES + 8
    scene.save()
    assert scene.on_disk()["v"] == (ARRAY + 2).tolist()


@pytest.mark.parametrize("room", [1, 2])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_an_update_between_two_blocks(tmp_path, monkeypatch, room, order):
    scene, array = Scene(tmp_path, room), ARRAY.reshape(4, 5, 50).transpose(order)
    v, write, pool = scene.name("v", array), disk.Hashing.write, ThreadPoolExecutor(1)
    updates = []

    def write_and_update(file, data):
        write(file, data)
        if len(data) == 800 and not updates:
            updates.append(pool.submit(scene.increment, v))
            assert eventually(updates[0].done if room == 2 else v.access.locked)

    monkeypatch.setattr(arrays, "_BLOCK_BYTES", 800)
    monkeypatch.setattr(disk.Hashing, "write", write_and_update)
    with pool:
        scene.save()
    updates[0].result()
    assert scene.on_disk() == {"v": array.tolist()}
    np.testing.assert_array_equal(v.value.array, array + 1)


@pytest.mark.parametrize("how", ["update", "delete", "set", "clear"])
def test_a_checkpoint_gives_its_memory_to_whoever_needs_it(tmp_path, how):
    scene = Scene(tmp_path, 2)
    scene.name("x", ARRAY, is_variable=how == "update")
    with scene.saving():
        if how == "update":
            scene.increment(scene.context.get("x")[0])
        elif how == "delete":
            scene.context.delete("x")
        elif how == "set":
            scene.name("x", np.zeros(1))
        else:  # as when a function goes, with what it captured
            scene.context.clear()
        Value(scene.account, specs.UNKNOWN, NBYTES * (1 if how == "update" else 2))
        with pytest.raises(MemoryError):
            Value(scene.account, specs.UNKNOWN, NBYTES * 2 + 60)
    assert scene.on_disk()["x"] == ARRAY.tolist()


def test_an_array_that_has_lost_its_name_is_updated_in_place(tmp_path):
    scene = Scene(tmp_path, 1)
    operands = [scene.name("x", ARRAY, is_variable=False).value]
    with scene.saving():
        scene.context.delete("x")
        steps._updating(lambda x: x.fill(0), None)(Job(scene.account, False), operands)
    assert scene.on_disk()["x"] == ARRAY.tolist()


def test_a_named_array_that_is_written_to(tmp_path):
    scene = Scene(tmp_path, 1)
    serial = scene.name("x", ARRAY, is_variable=False).serial
    with scene.saving():
        scene.increment(x := scene.context.make_writable("x", serial))
    assert scene.on_disk()["x"] == ARRAY.tolist()
    scene.out_of_time.set()
    with scene.updating(x), pytest.raises(RuntimeError, match="'x' is still being updated"):
        scene.save()
    scene.save()
    assert scene.on_disk()["x"] == (ARRAY + 2).tolist()


def test_a_failed_write_fails_the_checkpoint_and_not_the_update(tmp_path):
    scene = Scene(tmp_path / "missing", 1)
    v = scene.name("v", ARRAY)
    with pytest.raises(FileNotFoundError), scene.saving():
        scene.increment(v)
    np.testing.assert_array_equal(v.value.array, ARRAY + 1)
    assert scene.context.user.checkpoint_bytes == 0


def test_an_update_of_a_saved_variable_holds_up_nothing(tmp_path):
    scene = Scene(tmp_path, 1)
    v, step = scene.name("v", np.zeros(1)), scene.name("step", np.zeros(1))
    scene.save()
    scene.increment(step)
    with scene.updating(v):
        scene.save()
    assert scene.on_disk() == {"v": [0], "step": [1]}
    scene.save()
    assert scene.on_disk() == {"v": [1], "step": [1]}


def test_giving_up_on_an_update_mixes_no_two_moments(tmp_path):
    scene = Scene(tmp_path, 1)
    v, step = scene.name("v", np.zeros(1)), scene.name("step", np.zeros(1))
    scene.save()
    scene.increment(v)
    scene.increment(step)
    scene.name("new", np.ones(1))
    scene.out_of_time.set()
    with scene.updating(v), pytest.raises(RuntimeError, match="'v' is still being updated"):
        scene.save()
    assert scene.on_disk() == {"v": [0], "step": [0], "new": [1]}


def training(path):
    """`v` and `loss` have changed since a checkpoint that wrote them again."""
    scene = Scene(path, 1)
    v = scene.name("v", np.zeros(1))
    scene.name("fixed", np.zeros(1))
    for name in ("loss", "once", "gone"):
        scene.name(name, np.zeros(1), is_variable=False)
    for turn in (1, 2):
        scene.save()
        scene.increment(v)
        scene.name("loss", np.full(1, turn), is_variable=False)
    return scene


def test_what_keeps_changing_waits_together_while_other_names_are_written(tmp_path):
    scene = training(tmp_path)
    scene.context.delete("gone")
    for name in ("once", "new"):
        scene.name(name, np.ones(1), is_variable=False)
    scene.save(is_whole=False)
    written = {"v": [1], "fixed": [0], "loss": [1], "once": [1], "new": [1]}
    assert scene.on_disk() == written and scene.pace.is_due(scene.context.stamp())
    scene.save()
    assert scene.on_disk() == written | {"v": [2], "loss": [2]}
    assert not scene.pace.is_due(scene.context.stamp())


def test_a_nest_is_written_whole_or_not_at_all(tmp_path):
    scene = Scene(tmp_path, 1)

    def set_nest(*numbers):
        head, *members = (SharedSlot(scene.value(np.full(1, x))) for x in numbers)
        scene.context.set("nest", head, members)

    for turn in (1, 2):
        set_nest(turn, turn, turn)
        scene.save()
    before = scene.on_disk()
    set_nest(3, 3)
    scene.save(is_whole=False)
    assert scene.on_disk() == before
    scene.save()
    assert scene.on_disk() == {"nest": [3], "nest\t0": [3], "nest\t1": [3]}


def rename(context, old, new):
    context.set(new, *context.get(old))
    context.delete(old)


@pytest.mark.parametrize(
    "change",
    [
        lambda scene: rename(scene.context, "v", "w"),
        lambda scene: rename(scene.context, "fixed", "w"),
        lambda scene: rename(scene.context, "once", "loss"),
        lambda scene: scene.name("momentum", np.ones(1)),
        lambda scene: scene.increment(scene.context.get("fixed")[0]),
        lambda scene: scene.context.functions.register(
            FunctionDef.FromString((SAMPLES / "function_v1.pb").read_bytes()), [], []
        ),
    ],
)
def test_nothing_waits_if_that_would_lose_an_array_or_mix_two_moments(tmp_path, change):
    scene = training(tmp_path)
    change(scene)
    scene.save(is_whole=False)
    names = scene.context.names()
    assert scene.on_disk() == {name: x.value.array.tolist() for name, x in names.items()}


def test_a_rest_lasts_only_while_the_context_changes():
    pace = Pace()
    pace.note_whole("first", {"v"}, seconds_on_those=100)
    assert [pace.is_resting(x) for x in ("second", "third", "third")] == [True, True, False]
    pace.note_whole("third", set(), seconds_on_those=0)
    assert not pace.is_resting("fourth")
