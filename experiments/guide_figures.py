"""Run the code in the manual's guides, which draws their pictures.

Usage: guide_figures.py [GUIDE ...], such as `cluster-a-table`. By default all are run.
"""

import contextlib
import re
import sys
from pathlib import Path

from _shared import OUTPUT, set_up

DOCS = Path(__file__).resolve().parent.parent / "docs"
GUIDES = [
    "stop-a-simulation",
    "follow-a-stream",
    "cluster-a-table",
    "model-a-changing-distribution",
    "write-a-model",
    "run-a-study",
]


def run(guide):
    text = (DOCS / f"{guide}.md").read_text(encoding="utf-8")
    namespace = {"__name__": "guide"}
    with contextlib.chdir(OUTPUT):
        for number, block in enumerate(re.findall(r"^```py\n(.*?)^```", text, re.S | re.M), 1):
            exec(compile(block, f"{guide}.md, block {number}", "exec"), namespace)


if __name__ == "__main__":
    if unknown := [name for name in sys.argv[1:] if name not in GUIDES]:
        sys.exit(f"there is no guide {unknown[0]}; choose from {', '.join(GUIDES)}")
    set_up(float64=False)
    for guide in sys.argv[1:] or GUIDES:
        print(f"# {guide}", flush=True)
        run(guide)
