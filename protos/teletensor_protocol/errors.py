"""Errors that are at once a `teletensor.Error`, NumPy's builtin and a gRPC status."""

import errno
import reprlib
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    import grpc

    from teletensor_protocol.v1.service_pb2 import Failure

# A status travels as metadata, which gRPC rejects above 8 KiB after escaping each
# byte as up to three.
_MAX_MESSAGE_BYTES = 2000
_MAX_QUOTE = 120
KIND_METADATA_KEY = "teletensor-error-kind"


class _Code:
    """Reads as the `grpc.StatusCode` of this name, so that gRPC need not be loaded until then."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, error: object, kind: type | None = None) -> "grpc.StatusCode":
        import grpc

        return grpc.StatusCode[self._name]


class Error(Exception):
    """Base of everything that teletensor raises. Each is also the builtin that NumPy would raise.

    `code` is its `grpc.StatusCode`, and `kind` its name on the wire, such as "value".
    """

    kind: ClassVar[str] = "internal"
    code = _Code("INTERNAL")
    _place = ("", "")  # the function and the node in which it began


class InvalidValueError(Error, ValueError):
    kind = "value"
    code = _Code("INVALID_ARGUMENT")


class InvalidTypeError(Error, TypeError):
    kind = "type"
    code = _Code("INVALID_ARGUMENT")


class UnsupportedDTypeError(InvalidTypeError):
    """The dtype is one that NumPy has, and teletensor does not."""


class LinearAlgebraError(Error, np.linalg.LinAlgError):
    kind = "linear_algebra"
    code = _Code("INVALID_ARGUMENT")


class ExportError(Error, BufferError):
    kind = "buffer"
    code = _Code("INVALID_ARGUMENT")


class InvalidIndexError(Error, IndexError):
    kind = "index"
    code = _Code("INVALID_ARGUMENT")


class InvalidAxisError(Error, np.exceptions.AxisError):
    kind = "axis"
    code = _Code("INVALID_ARGUMENT")


class InvalidKeyError(Error, KeyError):
    kind = "key"
    code = _Code("INVALID_ARGUMENT")
    __str__ = Exception.__str__  # a KeyError would quote its text again at each hop


class NumberOverflowError(Error, OverflowError):
    kind = "overflow"
    code = _Code("INVALID_ARGUMENT")


class DivisionByZeroError(Error, ZeroDivisionError):
    kind = "zero_division"
    code = _Code("INVALID_ARGUMENT")


class RemoteFloatingPointError(Error, FloatingPointError):
    kind = "floating_point"
    code = _Code("INVALID_ARGUMENT")


class RemoteRuntimeWarning(Error, RuntimeWarning):
    """A floating-point warning that a filter has turned into an error."""

    kind = "runtime_warning"
    code = _Code("INVALID_ARGUMENT")


class FailedAssertionError(Error, AssertionError):
    kind = "assertion"
    code = _Code("INVALID_ARGUMENT")


class NotFoundError(Error, LookupError):
    kind = "not_found"
    code = _Code("NOT_FOUND")


class AlreadyExistsError(Error, ValueError):
    kind = "exists"
    code = _Code("ALREADY_EXISTS")


class OutOfMemoryError(Error, MemoryError):
    kind = "memory"
    code = _Code("RESOURCE_EXHAUSTED")


class LimitError(Error, ValueError):
    kind = "limit"
    code = _Code("RESOURCE_EXHAUSTED")


class UnsupportedError(Error, NotImplementedError, TypeError):
    """Also a TypeError, which is what NumPy raises when an override declines."""

    kind = "unsupported"
    code = _Code("UNIMPLEMENTED")


class NoGradientError(UnsupportedError, LookupError):
    """A gradient reached an op that has no rule for it."""


class StateError(Error, RuntimeError):
    kind = "state"
    code = _Code("FAILED_PRECONDITION")


class CancelledError(Error, RuntimeError):
    kind = "cancelled"
    code = _Code("CANCELLED")


class AbortedError(Error, ConnectionError):
    kind = "aborted"
    code = _Code("ABORTED")


class UnavailableError(Error, ConnectionError):
    kind = "unavailable"
    code = _Code("UNAVAILABLE")


class AuthenticationError(Error, PermissionError):
    kind = "authentication"
    code = _Code("UNAUTHENTICATED")


class FileMissingError(Error, FileNotFoundError):
    kind = "file_missing"
    code = _Code("NOT_FOUND")
    errno = errno.ENOENT


class PathExistsError(Error, FileExistsError):
    kind = "path_exists"
    code = _Code("ALREADY_EXISTS")
    errno = errno.EEXIST


class AccessDeniedError(Error, PermissionError):
    kind = "access_denied"
    code = _Code("PERMISSION_DENIED")
    errno = errno.EACCES


class IsAFolderError(Error, IsADirectoryError):
    kind = "is_a_folder"
    code = _Code("FAILED_PRECONDITION")
    errno = errno.EISDIR


class NotAFolderError(Error, NotADirectoryError):
    kind = "not_a_folder"
    code = _Code("FAILED_PRECONDITION")
    errno = errno.ENOTDIR


class FolderNotEmptyError(Error, OSError):
    kind = "folder_not_empty"
    code = _Code("FAILED_PRECONDITION")
    errno = errno.ENOTEMPTY


class InvalidPathError(Error, OSError, ValueError):
    """Also a ValueError, which is what Python raises for a null character in a path."""

    kind = "path"
    code = _Code("FAILED_PRECONDITION")
    errno = errno.EINVAL


class DiskFullError(Error, OSError):
    kind = "disk_full"
    code = _Code("RESOURCE_EXHAUSTED")
    errno = errno.ENOSPC


class TooManyFilesError(Error, OSError):
    kind = "too_many_files"
    code = _Code("RESOURCE_EXHAUSTED")
    errno = errno.EMFILE


class StorageError(Error, OSError):
    """Any other failure of a disk or a store."""

    kind = "storage"
    code = _Code("UNKNOWN")
    errno = errno.EIO


_BY_KIND = {error.kind: error for error in Error.__subclasses__()}
_BY_BUILTIN: dict[type[Exception], type[Error]] = {
    np.exceptions.AxisError: InvalidAxisError,
    np.linalg.LinAlgError: LinearAlgebraError,
    ValueError: InvalidValueError,
    TypeError: InvalidTypeError,
    IndexError: InvalidIndexError,
    OverflowError: NumberOverflowError,
    ZeroDivisionError: DivisionByZeroError,
    FloatingPointError: RemoteFloatingPointError,
    MemoryError: OutOfMemoryError,
    NotImplementedError: UnsupportedError,
    RuntimeError: StateError,
    FileNotFoundError: FileMissingError,
    FileExistsError: PathExistsError,
    PermissionError: AccessDeniedError,
    IsADirectoryError: IsAFolderError,
    NotADirectoryError: NotAFolderError,
    OSError: StorageError,
}
# Those that Python has no class for.
_BY_ERRNO: dict[int | None, type[Error]] = {
    errno.EROFS: AccessDeniedError,
    errno.ENOTEMPTY: FolderNotEmptyError,
    **dict.fromkeys([errno.EINVAL, errno.ENAMETOOLONG, errno.ELOOP], InvalidPathError),
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], DiskFullError),
    **dict.fromkeys([errno.EMFILE, errno.ENFILE], TooManyFilesError),
}
TRANSLATED: tuple[type[Exception], ...] = (Error, *_BY_BUILTIN)


def of_kind(kind: str, message: str) -> Error:
    return _BY_KIND.get(kind, Error)(message)


def translate(error: Exception, subject: str = "") -> Error:
    """A new `Error` of the same builtin type, whose message opens with `subject`."""
    prefix = f"{subject}: " if subject else ""
    if isinstance(error, Error):
        translated = type(error)(f"{prefix}{error}")
        translated._place = error._place
        return translated
    text = str(error)
    if isinstance(error, OSError):
        text = error.strerror or text  # without the file's name, which is the operator's business
        if error.errno in _BY_ERRNO:
            return _BY_ERRNO[error.errno](f"{prefix}{text}")
    for base in type(error).__mro__:
        if base in _BY_BUILTIN:
            return _BY_BUILTIN[base](f"{prefix}{text}")
    return Error(f"{prefix}{type(error).__name__}: {error}")


def in_node(error: Exception, function: str, node: str) -> Error:
    located = translate(error, f"function {quote(function)}: node {quote(node)}")
    if not any(located._place):
        located._place = function, node
    return located


class translating:
    """Re-raises what the block raises, NumPy's errors included, as `Error`s about `subject`.

    A class, since each upload and conversion passes here, and a generator takes four times as long.
    """

    __slots__ = ("_subject",)

    def __init__(self, subject: str) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if kind is not None and isinstance(error, TRANSLATED):
            raise translate(error, self._subject) from None


def to_failure(error: Exception, origin: int = 0) -> "Failure":
    from teletensor_protocol.v1.service_pb2 import Failure  # protobuf, too, loads late

    error = translate(error)
    text = str(error).encode(errors="backslashreplace")
    if len(text) > _MAX_MESSAGE_BYTES:
        half = _MAX_MESSAGE_BYTES // 2
        text = text[:half] + b" [...] " + text[-half:]
    message = text.decode(errors="ignore")
    failure = Failure(kind=error.kind, code=error.code.value[0], message=message, origin=origin)
    failure.function, failure.node = error._place
    return failure


class _Abridged(reprlib.Repr):
    """Does not write out the whole of a large value only for its start to be shown."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlist = self.maxtuple = self.maxdict = self.maxset = _MAX_QUOTE // 3
        self.maxstring = self.maxlong = self.maxother = 3 * _MAX_QUOTE

    def repr_ndarray(self, array: Any, level: int) -> str:
        return repr(array) if array.size <= _MAX_QUOTE else f"an array of shape {array.shape}"

    def repr_int(self, x: int, level: int) -> str:
        return repr(x) if x.bit_length() <= 1024 else f"an integer of {x.bit_length():,} bits"


_abridged = _Abridged().repr


def quote(value: object) -> str:
    """Someone's text, escaped and short enough for a message."""
    text = repr(value[:_MAX_QUOTE]) if type(value) is str else _abridged(value)
    return text if len(text) <= _MAX_QUOTE else f"{text[:_MAX_QUOTE]}..."
