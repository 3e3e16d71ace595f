"""Prior draws of layered partitions, and photographs segmented with and without spatial dependence.

The photographs come with scikit-image: NASA's astronaut and SpaceX's rocket (public domain),
and Rachel Michetti's coffee and Lav Varshney's camera (CC0).
"""

import jax
import numpy as np
from _shared import save_figure, set_up
from matplotlib.figure import Figure
from skimage import data

import dpjax as dp
from dpjax import components, weights

SIDE, LENGTH_SCALES = 64, (0.1, 0.2, 0.4)


def prior_draws():
    figure = Figure(figsize=(11, 4), layout="constrained")
    positions = np.indices((SIDE, SIDE)).reshape(2, -1).T / SIDE
    for row, discount in zip(figure.subplots(2, 2 * len(LENGTH_SCALES)), (0.0, 0.5), strict=True):
        for index, ax in enumerate(row):
            urn, scale = weights.PitmanYor(2.0, discount), LENGTH_SCALES[index // 2]
            model = dp.Segmentation(urn, components.Normal(), scale, 0.0, rank=160)
            labels = model.simulate(jax.random.key(index), SIDE**2, positions)[1].labels
            ax.imshow(labels.reshape(SIDE, SIDE) % 20, "tab20", vmin=0, vmax=19)
            ax.set(xticks=[], yticks=[], title=f"length scale {scale}" * (not discount))
        row[0].set_ylabel(f"discount {discount}")
    save_figure(figure, "segment_prior.png")


def photographs():
    figure = Figure(figsize=(12, 9.5), layout="constrained")
    images = data.astronaut(), data.coffee(), data.camera(), data.rocket()
    for image, (left, middle, right) in zip(images, figure.subplots(len(images), 3), strict=True):
        parts = dp.images.superpixels(image)
        model, y, x = dp.images.segmentation(parts)
        # With a nugget of 1 the fields are independent noise, which leaves a plain mixture. It
        # needs far stronger features, or all the points join one layer.
        plain = model.replace(nugget=1.0, power=10 * model.power)
        for ax, each, title in (left, plain, "independent"), (middle, model, "dependent"):
            fit = dp.infer(jax.random.key(0), each, y, x)
            counts = (
                f"{fit.num_clusters[0]} layers, {parts.pieces(fit.partition()).max() + 1} pieces"
            )
            dp.plot.segments(fit, parts, ax=ax).set_title(f"{title}: {counts}", loc="left")
        dp.plot.uncertainty(fit, parts, ax=right)
    save_figure(figure, "segment_photographs.jpg")


if __name__ == "__main__":
    set_up(float64=False)
    photographs()
    prior_draws()
