"""A model is a tensor of bytes on the server, with its signature. A call is an op on that."""

import contextlib
import inspect
import posixpath
from typing import Any

from teletensor._compound import Compound
from teletensor._core.device_target import DeviceTarget
from teletensor._files.paths import PathLike, as_text, server_path
from teletensor._handles.apply import find_target
from teletensor._handles.handle import TensorHandle
from teletensor._models import binding, outputs
from teletensor._packs.calling import call
from teletensor._remote.attachment import attachment_of
from teletensor._transport.tracebacks import hide_own_frames
from teletensor_protocol import dtypes, specs
from teletensor_protocol.errors import Error, UnsupportedError, translating
from teletensor_protocol.packs import models

_BYTE = dtypes.named("uint8")
_MAX_SHOWN = 12  # some exporters make every weight an optional input


class Model(Compound, kind="model"):
    """An ONNX model on the server, as `tt.load_model` gives it. Call it on handles or arrays.

    Inputs go by position, by name, or in a dict. One output comes as a handle, and several as a
    named tuple, which can be indexed by name too.
    """

    def __init__(self, data: TensorHandle, signature: str, name: str) -> None:
        self._data, self._text, self._signature = data, signature, models.read(signature)
        self.__name__ = name
        self.__doc__ = f"{self._outline()}\n\n{inspect.getdoc(Model)}"
        with contextlib.suppress(ValueError):  # not every name can be a Python parameter's
            self.__signature__ = inspect.Signature(list(map(_parameter, self._signature.inputs)))

    @property
    def inputs(self) -> dict[str, str]:
        """The type of each by name, such as "int64[batch, 128]", in the order of a call."""
        return {x.name: x.describe() for x in self._signature.inputs}

    @property
    def outputs(self) -> dict[str, str]:
        """The same for the outputs, with the shapes that the model declares."""
        return {x.name: x.describe() for x in self._signature.outputs}

    @property
    def provider(self) -> str:
        """What onnxruntime ran it with when it was loaded, such as "CPUExecutionProvider"."""
        return self._signature.provider

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        signature = self._signature
        try:
            with translating(self.__name__):
                feeds = binding.bind(signature.inputs, args, kwargs)
                promised = binding.result_specs(signature, feeds)
        except Error as error:
            hide_own_frames(error)
            raise
        names = [x.name for x in signature.results]
        found = call(f"{models.PACK}.run_model", [self._data, feeds, names], {}, promised)
        if len(signature.outputs) == 1:
            return found[0]
        by_name = dict(zip(names, found, strict=True))
        return outputs.tuple_for(signature.outputs)(
            *(by_name.get(x.name) for x in signature.outputs)
        )

    def _outline(self) -> str:
        def listed(ports: tuple[models.Port, ...], default: str) -> str:
            shown = [f"{x.name}: {x.describe()}{default * x.is_optional}" for x in ports]
            return ", ".join(shown[:_MAX_SHOWN] + ["..."] * (len(shown) > _MAX_SHOWN))

        inputs, results = self._signature[:2]
        return f"{self.__name__}({listed(inputs, ' = None')}) -> ({listed(results, '')})"

    def __repr__(self) -> str:
        return f"<teletensor model {self._outline()}>"

    def _parts(self) -> dict[str, Any]:
        return {"data": self._data, "signature": self._text, "name": self.__name__}

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> "Model":
        return cls(parts["data"], parts["signature"], parts["name"])


def _parameter(port: models.Port) -> inspect.Parameter:
    default = None if port.is_optional else inspect.Parameter.empty
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Parameter(port.name, kind, default=default, annotation=port.describe())


def load_model(path: PathLike) -> Model:
    """Has the server read an ONNX model, with any external weights beside it, and waits.

    The result is called on handles, and onnxruntime runs it on the server. It can be used in a
    `tt.function` and given a name, and no longer needs its files.
    """
    target = find_target([])
    if not isinstance(target, DeviceTarget):
        raise UnsupportedError(
            "a function cannot load a model, since its Python runs only when it is traced: "
            "call tt.load_model outside it"
        )
    with translating("load_model"):
        spelled = server_path(attachment_of(target), path)
    some_bytes = specs.dense((None,), _BYTE)
    data = call(f"{models.PACK}.read_model", [spelled], {}, some_bytes)
    try:
        text = call(f"{models.PACK}.load_model", [data], {}, some_bytes).resolve().tobytes()
        model = Model(data, text.decode(), posixpath.splitext(posixpath.basename(as_text(path)))[0])
        # Or a trace that captures it would wait to learn its length.
        data._cell.value.spec = specs.dense((model._signature.nbytes,), _BYTE)
        return model
    finally:
        del data  # a notebook keeps the last traceback, and with it this frame
