"""The steps of `dpjax segment`, from its options to its output."""

import importlib
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from dpjax import infer, plot
from dpjax.cli import report
from dpjax.cli.errors import InputError
from dpjax.cli.notes import convergence_notes
from dpjax.cli.outputs import check_outputs, saved_figure, writing
from dpjax.families.segmentation.fit import SegmentationFit

if TYPE_CHECKING:
    from dpjax.images import Superpixels

_MOST_LABELS = 2**28


def run(options: Namespace) -> None:
    inputs = [("an image", path) for path in options.images]
    check_outputs({"--labels": options.labels, "--plot": options.plot}, inputs)
    try:
        images = importlib.import_module("dpjax.images")
    except ImportError as error:
        raise InputError(str(error)) from error
    from dpjax.data.files.pictures import read_image
    from dpjax.families.segmentation.superpixels import MOST_PIXELS

    pictures = (read_image(path, MOST_PIXELS) for path in options.images)
    parts = [images.superpixels(picture, options.superpixels) for picture in pictures]
    frame = np.max([part.shape for part in parts], axis=0)
    if options.labels and len(parts) * frame.prod() > _MOST_LABELS:
        raise InputError(f"--labels may hold at most {_MOST_LABELS:,} pixels; give fewer images")
    method = options.method.replace("-", "_")
    # The fit needs no more than float32.
    with jax.enable_x64(False):
        fit = infer(
            jax.random.key(options.seed), *images.segmentation(parts, options.detail), method=method
        )
    fit = jax.device_get(fit)
    pieces = [part.pieces(fit.partition(index)) for index, part in enumerate(parts)]
    result: dict[str, Any] = {
        "method": options.method,
        "seed": options.seed,
        "score": report.finite(fit.score),
        "images": [
            {"file": str(path), **_describe(fit, index, parts[index], pieces[index])}
            for index, path in enumerate(options.images)
        ],
        "notes": convergence_notes("drop --method"),
    }
    result["notes"] += [
        f"{report.plain(str(path), 200)} is nearly black; if it holds 12-bit colour, rescale it"
        for path, part in zip(options.images, parts, strict=True)
        if 0 < part.colours.max() < 1 / 16
    ]
    if options.labels:
        _save_labels(options.labels, parts, pieces, frame)
    if options.plot:
        _draw(fit, parts, options)
    report.emit(result, "\n".join(_lines(result)), options.json)


def _describe(
    fit: SegmentationFit, index: int, part: "Superpixels", pieces: np.ndarray
) -> dict[str, Any]:
    layers = np.zeros(pieces.max() + 1, int)
    layers[pieces] = fit.partition(index)
    sizes = np.bincount(part.pixels(pieces).ravel(), minlength=len(layers))
    return {
        "height": part.shape[0],
        "width": part.shape[1],
        "num_superpixels": len(pieces),
        "num_layers": len(set(layers)),
        "num_segments": len(layers),
        "segments": [
            {
                "label": label,
                "size": int(size),
                "layer": int(layer),
                "category": int(fit.categories[index, layer]),
            }
            for label, (size, layer) in enumerate(zip(sizes, layers, strict=True))
        ],
    }


def _lines(result: dict[str, Any]) -> Iterator[str]:
    for image in result["images"]:
        area, shares = image["height"] * image["width"], dict[int, float]()
        for segment in image["segments"]:
            shares[segment["category"]] = (
                shares.get(segment["category"], 0) + segment["size"] / area
            )
        yield (
            f"{report.plain(image['file'], 200)}: {image['width']} x {image['height']}, "
            f"{report.counted(image['num_segments'], 'segment')} in "
            f"{report.counted(image['num_layers'], 'layer')}"
        )
        yield "  categories: " + ", ".join(
            f"{name} ({shares[name]:.1%})" for name in sorted(shares)
        )


def _save_labels(
    path: Path, parts: list["Superpixels"], pieces: list[np.ndarray], frame: np.ndarray
) -> None:
    labels = np.full((len(parts), *frame), -1, np.int32)
    for own, part, each in zip(labels, parts, pieces, strict=True):
        own[: part.shape[0], : part.shape[1]] = part.pixels(each.astype(np.int32))
    with writing("--labels", path) as unfinished, unfinished.open("wb") as file:
        np.save(file, labels[0] if len(parts) == 1 else labels)


def _draw(fit: SegmentationFit, parts: list["Superpixels"], options: Namespace) -> None:
    with saved_figure(options.plot) as figure:
        figure.set_size_inches(10, 3.6 * len(parts))
        for index, (left, right) in enumerate(figure.subplots(len(parts), 2, squeeze=False)):
            plot.segments(fit, parts[index], index, ax=left)
            plot.uncertainty(fit, parts[index], index, ax=right)
            left.set_title(report.plain(options.images[index].name), loc="left", parse_math=False)
