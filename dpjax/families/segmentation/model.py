"""Spatially coherent clusters from thresholded Gaussian processes (Sudderth and Jordan 2008)."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.components import Conjugate
from dpjax.core.compiling import hasty_jit
from dpjax.core.fields import Profile, require_profile
from dpjax.core.keys import read_key
from dpjax.core.pytree import Pytree, Requirement, is_concrete, require_size, static
from dpjax.core.status import checked, flag_invalid
from dpjax.data.reading import read_rows
from dpjax.families.segmentation.scene import MOST_POINTS, Scene
from dpjax.mixture import Mixture, require_fitting_parts
from dpjax.weights import Dirichlet, PitmanYor
from dpjax.weights.probit_layers import mean_margins, probit_design, sample_thresholds

MOST_RANK, MOST_SCENES = 512, 64


class LayerLatent(Pytree):
    """A simulation's truth. With several scenes, their points run end to end.

    Attributes:
        labels: each point's layer, shape [N].
        thresholds: shape [scenes, K - 1]. The last layer has none, and takes all that reach it.
        categories: each layer's row of `atoms`, shape [scenes, K].
        overflow: the points in the last layer, which stands for all further ones.
    """

    labels: Array
    thresholds: Array
    categories: Array
    atoms: Any
    overflow: Array
    status: Array


class Layered(NamedTuple):
    """J scenes as the inference methods take them, padded to N points.

    Attributes:
        statistics: shape [J, N, T], tempered; 0 for a point that is masked or padding.
        design: from a layer's threshold and normals to its points' margins, shape [J, S, N].
        present: False for padding, shape [J, N].
    """

    statistics: Array
    design: Array
    present: Array
    status: Array


class Segmentation(Pytree):
    """A point joins the first layer whose Gaussian field lies below that layer's threshold.

    The thresholds are Pitman-Yor sticks, so segments' sizes follow that process, while neighbours
    tend to share a segment. x is the points' positions, a `Scene`, or a list of scenes with a list
    of y. Every hyperparameter is a number.

    Args:
        components: conjugate ones, for the points' features y.
        length_scale, nugget, covariance: as for `weights.ProbitSticks`.
        categories: if given, every layer of every scene draws its atom from one such process.
        power: the likelihood's exponent in inference; below 1 for features that repeat one another,
            as a superpixel's pixels do.
        rank: of the fields. What it misses of their variance is independent between points.

    Example:
        >>> import numpy as np, dpjax as dp
        >>> model = dp.Segmentation(dp.weights.PitmanYor(1.0, 0.1), dp.components.Normal())
        >>> y, truth = model.simulate(0, 20, np.linspace(0, 3, 20)[:, None])
        >>> y.shape, truth.labels.shape
        ((20,), (20,))
    """

    weights: PitmanYor
    components: Conjugate
    length_scale: Any = 1.0
    nugget: Any = 0.05
    categories: PitmanYor | None = None
    power: Any = 1.0
    rank: int = static(default=64)
    covariance: Profile = static(default="gaussian")

    def __post_init__(self) -> None:
        urns = self.weights, self.weights if self.categories is None else self.categories
        part = self.components
        if not all(isinstance(urn, PitmanYor) for urn in urns) or not isinstance(part, Conjugate):
            raise TypeError(
                "Segmentation takes Dirichlet or PitmanYor weights and categories, and conjugate "
                "components"
            )
        if (
            part.shares_parameters
            or any(each.priors for each in (*urns, part))
            or part.covariate_requirements(None)
        ):
            raise ValueError(
                "Segmentation learns no hyperparameters, and its components take no covariates; "
                "for either, fit a Mixture with weights.ProbitSticks"
            )
        require_fitting_parts(self)
        require_profile(self.covariance, "covariance")
        self._assign(rank=require_size("rank", self.rank, high=MOST_RANK))
        self._make_real("length_scale", "nugget", "power")
        if np.ndim(self.length_scale) > 1 or np.ndim(self.nugget) or np.ndim(self.power):
            raise ValueError("nugget and power are numbers; length_scale may have one a coordinate")
        super().__post_init__()

    def requirements(self) -> Iterable[Requirement]:
        yield self.length_scale > 0, "length_scale must be above 0"
        yield (self.nugget >= 0) & (self.nugget <= 1), "nugget must lie in [0, 1]"
        yield (self.power > 0) & (self.power < np.inf), "power must be finite and above 0"

    def simulate(
        self, key: Array, num_rows: int, x: Any, *, capacity: int = 256
    ) -> tuple[Any, LayerLatent]:
        """Features from the prior for all `num_rows` points of x, and the truth behind them.

        Args:
            capacity: the layers of a scene.
        """
        scenes, size = self._scenes(x), require_size("capacity", capacity, 2, 4096)
        ends = np.cumsum([len(scene) for scene in scenes])
        if require_size("num_rows", num_rows) != ends[-1]:
            raise ValueError(f"num_rows must be the number of points in x, {ends[-1]:,}")
        simulate = hasty_jit(_simulate, is_concrete(self, key, scenes), static_argnums=3)
        y, latent = checked(simulate(self, read_key(key), scenes, size))
        return (jnp.split(y, ends[:-1]) if is_several(x) else y), latent

    def covariance_error(self, x: Any) -> Array:
        """For each point of x, the variance that the low rank loses. No covariance loses more."""
        scenes = self._scenes(x)
        kept = [
            jnp.sum(self._loadings(scene, np.ones(len(scene), bool)) ** 2, 0) for scene in scenes
        ]
        return (1 - self.nugget) * jnp.maximum(1 - jnp.concatenate(kept), 0)

    def _read(self, y: Any, x: Any, mask: Any = None) -> Layered:
        """A masked point has no features, but still gets a label."""
        scenes, plain = self._scenes(x), Mixture(Dirichlet(), self.components)
        y, masks = (y, mask) if is_several(x) else ([y], [mask])
        masks = [None] * len(scenes) if masks is None else masks
        if not isinstance(y, list | tuple) or not len(y) == len(masks) == len(scenes):
            raise ValueError(f"for {len(scenes)} scenes, y and any mask must be lists of as many")
        longest, parts = max(map(len, scenes)), []
        # Similar sizes then share their compiled programs.
        longest += -longest % (1 << max(longest.bit_length() - 3, 0))
        for scene, own, present in zip(scenes, y, masks, strict=True):
            rows, status = read_rows(plain, own, None, present)
            if len(rows) != len(scene):
                raise ValueError(f"y has {len(rows):,} rows, but x has {len(scene):,} points")
            xp: Any = np if is_concrete(rows) else jnp
            picks, real_points = np.arange(longest) % len(rows), np.arange(longest) < len(rows)
            seen = xp.asarray(rows.mask)[picks] & real_points
            parts.append(
                (xp.asarray(rows.y)[picks], seen, scene._padded(longest), real_points, status)
            )
        xp = np if is_concrete(parts) else jnp
        stacked = jax.tree.map(lambda *leaves: xp.stack(leaves), *parts)
        return hasty_jit(_layered, is_concrete(self, stacked))(self, *stacked)

    def _log_marginal(self, packed: Array) -> Array:
        """Of a segment's or a category's features."""
        return self.components.log_marginal(self.components.unpack_statistics(packed))

    def _loadings(self, scene: Scene, present: Any) -> Array:
        rank = min(self.rank, len(scene))
        return scene._loadings(present, self.covariance, self.length_scale, rank)

    def _scenes(self, x: Any) -> list[Scene]:
        if x is None:
            raise ValueError("this model needs the points' positions, or a Scene; pass x")
        scenes = list(x) if is_several(x) else [x if isinstance(x, Scene) else Scene(x)]
        if len(scenes) > MOST_SCENES or len(scenes) * max(map(len, scenes)) > MOST_POINTS:
            raise ValueError(
                f"there may be at most {MOST_SCENES} scenes, and {MOST_POINTS:,} for their number "
                "times the most points in one"
            )
        if (
            len(
                {scene.positions.shape[1:] for scene in scenes}
                | {np.shape(self.length_scale)} - {()}
            )
            > 1
        ):
            raise ValueError("every scene, and a vector length_scale, needs as many coordinates")
        return scenes


def is_several(x: Any) -> bool:
    return isinstance(x, list | tuple) and bool(x) and all(isinstance(each, Scene) for each in x)


def _layered(
    model: Segmentation, y: Array, seen: Array, scenes: Scene, present: Array, status: Array
) -> Layered:
    statistics = jax.vmap(jax.vmap(lambda row: model.components.row_statistics(row, None)))(y)
    design = lax.map(
        lambda each: probit_design(model._loadings(*each), model.nugget), (scenes, present)
    )
    status = jnp.bitwise_or.reduce(status) | flag_invalid((model, scenes))
    return Layered(
        model.power * statistics * seen[..., None], design * present[:, None], present, status
    )


def _simulate(
    model: Segmentation, key: Array, scenes: list[Scene], capacity: int
) -> tuple[Array, LayerLatent]:
    keys, count = jax.random.split(key, 4 + 2 * len(scenes)), len(scenes) * capacity
    shapes = (
        jnp.tile(each, (len(scenes), 1)) for each in model.weights.stick_parameters(capacity - 1)
    )
    thresholds, found = sample_thresholds(keys[0], *shapes), []
    for index, scene in enumerate(scenes):
        design = probit_design(model._loadings(scene, np.ones(len(scene), bool)), model.nugget)
        normals = jax.random.normal(keys[4 + 2 * index], (capacity - 1, len(design) - 1))
        margins = mean_margins(jnp.column_stack([thresholds[index], normals]), design)
        taken = margins + jax.random.normal(keys[5 + 2 * index], margins.shape) > 0
        found.append(jnp.where(taken.any(0), taken.argmax(0), capacity - 1) + index * capacity)
    layers, urn = jnp.concatenate(found).astype(jnp.int32), model.categories
    categories = jnp.arange(count) if urn is None else urn.sample_partition(keys[1], count)
    atoms = jax.vmap(model.components.sample_atom)(jax.random.split(keys[2], count))
    own = jax.tree.map(lambda leaf: leaf[categories[layers]], atoms)
    y = jax.vmap(model.components.sample, (0, 0, None))(
        jax.random.split(keys[3], len(layers)), own, None
    )
    labels, status = layers % capacity, flag_invalid((model, scenes))
    overflow = jnp.sum(labels == capacity - 1)
    return y, LayerLatent(
        labels, thresholds, categories.reshape(-1, capacity), atoms, overflow, status
    )
