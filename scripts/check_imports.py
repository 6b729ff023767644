"""Checks the layout's import rule: the client and the server share only the contract."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

COMMON = {"google", "grpc", "numpy", "teletensor_connect", "teletensor_protocol"}
COMMON |= sys.stdlib_module_names
ALLOWED = {
    "protos": COMMON,
    "client": COMMON | {"teletensor"},
    "server": COMMON | {"teletensor_server", "fsspec", "grpc_health", "grpc_reflection", "uvloop"},
}
# Imported for a progress bar, and inside IPython.
ALLOWED["client"] |= {"IPython", "tqdm"}
# Nothing that a client sends may become code.
BANNED = {"ctypes", "marshal", "pickle", "shelve"}
# Imported when they are first needed, so that an embedded server starts without them.
ALLOWED["server"] |= {"cryptography", "prometheus_client", "psutil", "tomli", "tomllib"}
# Imported when a client first uses TLS.
ALLOWED["protos"] = COMMON | {"cryptography"}
# Extras, which the server imports when a file format is first used.
ALLOWED["server"] |= {"h5py", "numcodecs", "pyarrow", "safetensors", "zarr"}
# Extras, imported when their back end is chosen.
ALLOWED["server"] |= {"array_api_compat", "dask", "distributed", "jax", "torch"}


def imports(path: Path) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.lineno, node.module


def main() -> None:
    root = Path(__file__).parent.parent
    faults = [
        f"{path.relative_to(root)}:{line}: {folder}/ may not import {module}"
        for folder, allowed in ALLOWED.items()
        for path in sorted((root / folder).rglob("*.py"))
        for line, module in imports(path)
        if module.partition(".")[0] not in allowed - BANNED
    ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
