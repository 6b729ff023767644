"""A real Jupyter kernel of this interpreter, with no settings from whoever runs the tests."""

import itertools
import os
import re
import time
from dataclasses import dataclass, field

import pytest


def isolated(folder):
    """The environment for a kernel."""
    names = ("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR")
    return {**os.environ, **{name: str(folder / name) for name in names}}


def manager(kind="KernelManager"):
    """With no folders to look in, the only kernel that it finds is this interpreter's."""
    pytest.importorskip("ipykernel")
    jupyter = pytest.importorskip("jupyter_client")
    specs = jupyter.kernelspec.KernelSpecManager(kernel_dirs=[])
    return getattr(jupyter, kind)(kernel_name="python3", kernel_spec_manager=specs, ip="127.0.0.1")


@dataclass
class Output:
    status: str = ""
    stdout: str = ""
    stderr: str = ""
    traceback: str = ""
    displays: list = field(default_factory=list)  # each by MIME type

    @property
    def text(self):
        return "\n".join(x["text/plain"] for x in self.displays)


class Kernel:
    def __init__(self, folder):
        self.manager = manager()
        self.manager.start_kernel(env=isolated(folder), cwd=folder)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)

    def run(self, code, interrupt_at=None, status="ok"):
        """Presses the stop button once standard error has had the text `interrupt_at`."""
        output = Output()

        def take(message):
            nonlocal interrupt_at
            content = message["content"]
            if "data" in content:
                output.displays.append(content["data"])
            elif "traceback" in content:
                output.traceback = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
            elif "text" in content:
                setattr(output, content["name"], getattr(output, content["name"]) + content["text"])
            if interrupt_at and interrupt_at in output.stderr:
                interrupt_at = None
                time.sleep(0.1)  # so that it does not land in the writing of that text
                self.manager.interrupt_kernel()

        reply = self.client.execute_interactive(
            code, timeout=60, output_hook=take, stop_on_error=False
        )
        assert reply["content"]["status"] == status, output.traceback
        return output

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


def execute(path, folder):
    """The notebook with new outputs. Its kernel is killed before a cell tagged "after-restart"."""
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(path, 4)
    tags = [cell.metadata.get("tags", []) for cell in notebook.cells]
    restarts = [index for index, its in enumerate(tags) if "after-restart" in its]
    for start, stop in itertools.pairwise([0, *restarts, None]):
        part = nbformat.v4.new_notebook(metadata=notebook.metadata)
        part.cells = notebook.cells[start:stop]
        client = nbclient.NotebookClient(
            part, manager("AsyncKernelManager"), timeout=100, record_timing=False
        )
        client.shutdown_kernel, client.coalesce_streams = "immediate", True
        client.execute(env=isolated(folder), cwd=folder, cleanup_kc=True)
    return notebook
