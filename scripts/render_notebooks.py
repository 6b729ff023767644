"""Stores fresh outputs in examples/*.ipynb, and has Chromium draw the README's picture.

Given a folder, it also leaves there a light and a dark picture of each whole notebook.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
from nbconvert import HTMLExporter
from PIL import Image, ImageChops

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "tests"))

from support.kernels import execute  # noqa: E402

_WIDTH, _MAX_HEIGHT = 900, 6000
_CHROMIUM = [
    *("chromium", "--headless", "--disable-gpu", "--hide-scrollbars", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"),
    *["--no-sandbox"] * (os.geteuid() == 0),
]


def draw(notebook: Any, theme: str, target: Path) -> None:
    exporter = HTMLExporter(theme=theme, mathjax_url="", require_js_url="", mermaid_js_url="")
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        page.write_text(exporter.from_notebook_node(notebook)[0], encoding="utf-8")
        flags = [f"--user-data-dir={folder}", f"--window-size={_WIDTH},{_MAX_HEIGHT}"]
        command = [*_CHROMIUM, *flags, f"--screenshot={target}", page.as_uri()]
        subprocess.run(command, check=True, capture_output=True, timeout=120)
    image = Image.open(target).convert("RGB")
    blank = Image.new("RGB", image.size, image.getpixel((0, image.height - 1)))
    bottom = ImageChops.difference(image, blank).getbbox()[3]
    image.crop((0, 0, _WIDTH, bottom + 16)).save(target, optimize=True)


def main() -> None:
    pictured = []
    for path in sorted(ROOT.glob("examples/*.ipynb")):
        with tempfile.TemporaryDirectory() as folder:
            notebook = execute(path, Path(folder))
        text = nbformat.writes(notebook).replace(f"{folder}/", "")  # which `tt.info` shows
        path.write_text(f"{text}\n", encoding="utf-8")
        pictured += [x for x in notebook.cells if "picture" in x.metadata.get("tags", [])]
        for theme in ("light", "dark") if sys.argv[1:] else ():
            draw(notebook, theme, Path(sys.argv[1], f"{path.stem}-{theme}.png"))
    draw(nbformat.v4.new_notebook(cells=pictured), "light", ROOT / "docs/notebook.png")


if __name__ == "__main__":
    main()
