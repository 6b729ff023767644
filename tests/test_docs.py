"""The manual's examples run, and its links hold."""

import importlib.metadata
import os
import re
import runpy
import shutil
import subprocess

import pytest

from support import ROOT, blocks, read_page, run_python

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
@pytest.mark.large
def test_python_examples(page):
    code = blocks(page, "python")
    assert "teletensor" in code
    result = run_python(code)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.large
def test_the_convolutional_example_learns_without_waiting():
    pytest.importorskip("sklearn")
    code = (ROOT / "examples/train_convnet.py").read_text(encoding="utf-8")
    result = run_python(code)
    assert (result.returncode, result.stderr) == (0, "")
    figures = dict(re.findall(r"^(\w+).*: ([\d.]+)", result.stdout, re.MULTILINE))
    assert float(figures["accuracy"]) >= 97
    assert figures["round"] == "1"


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_the_grpcurl_example(server):
    output = subprocess.check_output(
        ["sh", "-ec", blocks("docs/protocol.md", "sh")],
        env={**os.environ, "ADDRESS": server.address, "TOKEN": server.token},
        text=True,
        timeout=60,
    )
    assert '"text": "[0.  2.5 5.  7.5]"' in output


@pytest.mark.parametrize(("position", "library"), [(0, "NumPy"), (1, "SciPy")])
def test_the_coverage_table_is_current(position, library):
    page = (ROOT / "docs/coverage.md").read_text(encoding="utf-8")
    written = re.split(r"(?=\n## SciPy\n)", page)[position]
    major, minor, *_ = importlib.metadata.version(library).split(".")
    if not re.search(rf"{library} {major}\.{minor}\b", written):
        pytest.skip(f"the table is for another version of {library}")
    script = runpy.run_path(str(ROOT / "scripts/coverage_table.py"))
    assert written == script[f"{library.lower()}_part"]()


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_and_paths_lead_somewhere(page):
    text = re.sub("```.*?```", "", read_page(page), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
    for path in re.findall(r"`((?:client|protos|server|tests|scripts|benchmarks)/[\w./]*)`", text):
        assert (ROOT / path).exists(), path


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({page})" not in read_page("README.md")] == []
