"""Pictures of results. Each function draws on `ax`, or on a new pyplot figure, and returns it."""

from typing import TYPE_CHECKING

from dpjax.core.exports import lazy_exports
from dpjax.plot.changes import change_points
from dpjax.plot.groups import clusters_by_group
from dpjax.plot.mixtures import chains, clusters, co_clustering, density
from dpjax.plot.regression import conditional
from dpjax.plot.sequential import cdf, fan, trace
from dpjax.plot.simulation import narrowing, transient
from dpjax.plot.timeline import cluster_weights

if TYPE_CHECKING:
    from dpjax.families.online.plot import stream
    from dpjax.families.segmentation.plot import segments, uncertainty
    from dpjax.families.tables.plot import densities, effect, profiles, survival
    from dpjax.families.topics.plot import topics_over_time
    from dpjax.families.urn.plot import lives
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "families.online.plot": ("stream",),
            "families.urn.plot": ("lives",),
            "families.segmentation.plot": ("segments", "uncertainty"),
            "families.tables.plot": ("densities", "effect", "profiles", "survival"),
            "families.topics.plot": ("topics_over_time",),
        },
    )

__all__ = [
    "cdf",
    "chains",
    "change_points",
    "cluster_weights",
    "clusters",
    "clusters_by_group",
    "co_clustering",
    "conditional",
    "densities",
    "density",
    "effect",
    "fan",
    "lives",
    "narrowing",
    "profiles",
    "segments",
    "stream",
    "survival",
    "topics_over_time",
    "trace",
    "transient",
    "uncertainty",
]
