"""Cover and F1 on the Turing Change Point Dataset, beside ruptures.

    python experiments/change_benchmark.py FOLDER

FOLDER is a clone of https://github.com/alan-turing-institute/TCPD. Every series that it holds is
scored against its annotators' marks, with the same settings for all.
"""

import json
import sys
from pathlib import Path

import numpy as np
from _changes import cover, f1, markdown, ours, with_ruptures
from _shared import save_text, set_up

METHODS = {
    "`dp.change_points`": ours,
    "Binary segmentation": with_ruptures("binseg"),
    "PELT": with_ruptures("pelt"),
    **{
        f"{name}, penalty times {strength}": with_ruptures(search, strength=strength)
        for strength in (2, 4)
        for name, search in [("Binary segmentation", "binseg"), ("PELT", "pelt")]
    },
    "PELT, Gaussian kernel": with_ruptures("pelt", "rbf"),
    "No changes": lambda series: [],
}


def scores(series, truths):
    """Cover, F1 and the number of changes, for each method."""
    found = [find(series) for find in METHODS.values()]
    return [
        [
            np.mean([cover(truth, cuts, len(series)) for truth in truths]),
            f1(truths, cuts),
            len(cuts),
        ]
        for cuts in found
    ]


def main(folder):
    set_up(float64=False)
    marks = json.loads((folder / "annotations.json").read_text())
    results = {}
    for file in sorted(folder.glob("datasets/*/*.json")):
        if file.stem in marks:
            columns = [column["raw"] for column in json.loads(file.read_text())["series"]]
            results[file.stem] = scores(np.array(columns, float).T, marks[file.stem].values())
            print(file.stem, np.round(results[file.stem][:3], 2).tolist(), flush=True)
    table = np.array(list(results.values()))
    gaps = table - table[:, :1]
    errors = gaps.std(axis=0, ddof=1) / np.sqrt(len(table))
    rows = [
        [name]
        + [f"{mean[k]:.3f}" + f" ({gap[k]:+.3f} ± {error[k]:.3f})" * any(gap) for k in (0, 1)]
        + [f"{mean[2]:.1f}"]
        for name, mean, gap, error in zip(METHODS, table.mean(0), gaps.mean(0), errors, strict=True)
    ]
    text = markdown([f"Method, on {len(table)} series", "Cover", "F1", "Changes a series"], rows)
    print(text)
    save_text(text, "change_benchmark.md")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main(Path(sys.argv[1]))
    else:
        print(__doc__)
