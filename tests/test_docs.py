"""Every Python block in the README and the manual runs, in order, page by page.

Blocks fenced as `py` in place of `python` are slow, and run only with the long tests.
"""

import re
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, fence):
    return re.findall(rf"^```{fence}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


QUICK = [pytest.param(page, "python", id=page.name) for page in PAGES if blocks(page, "python")]
MARKS = [pytest.mark.long, pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")]
SLOW = [
    pytest.param(page, "py(?:thon)?", id=f"all of {page.name}", marks=MARKS)
    for page in PAGES
    if blocks(page, "py")
]


@pytest.mark.parametrize(("page", "fence"), QUICK + SLOW)
def test_examples_run(page, fence, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "manual"}
    for number, block in enumerate(blocks(page, fence), 1):
        # A process can set up its devices only as it starts.
        if "use_all_cores()" in block:
            continue
        exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)
    assert not jax.config.jax_enable_x64, "an example must leave the precision as it found it"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
