"""Values, and the one hook that every allocation passes."""

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import OutOfMemoryError
from teletensor_protocol.specs import Spec


class Memory:
    """The server's budget for arrays."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0


class Account:
    """One attachment's share of the budget.

    A finalizer releases memory and may take no lock. The counters stay exact because
    the GIL is not handed over inside `+=` on an integer attribute.
    """

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.used = 0


class Value:
    """An immutable array. Making one is the hook that reserves memory; `array` is set after it.

    Whoever uses the array must hold the Value, and a view holds its `base`. So a Value
    with one reference is one that nobody else can see.
    """

    __slots__ = ("account", "array", "base", "nbytes", "spec")
    array: Array

    def __init__(self, account: Account, spec: Spec, nbytes: int, base: "Value | None" = None):
        self.account = account
        memory = account.memory
        if nbytes > memory.limit - memory.used:
            self.nbytes = 0
            raise OutOfMemoryError(
                f"cannot allocate {nbytes:,} bytes: the server's limit is {memory.limit:,}, "
                f"and {memory.used:,} are in use"
            )
        memory.used += nbytes
        account.used += nbytes
        self.nbytes = nbytes
        self.spec = spec
        self.base = base

    def __del__(self) -> None:
        self.account.used -= self.nbytes
        self.account.memory.used -= self.nbytes
