"""Files of this repository that tests read."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests/samples"


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", read_page(page), re.DOTALL))
