"""Ranks must not depend on correctly rounded division, which NVIDIA's GPUs lack."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import dpjax as dp
from dpjax.core.numerics import divide
from dpjax.distributions import Discrete, Normal
from dpjax.sequential.stopping.vertices import _scaled


@pytest.fixture(scope="module", params=[-2, pytest.param(1, marks=pytest.mark.long)], autouse=True)
def ulps(request):
    """Move every quotient of floats by so many ulps."""
    exact = lax.div_p.bind

    def rough(*operands):
        quotient = exact(*operands)
        if not jnp.issubdtype(quotient.dtype, jnp.floating):
            return quotient
        bits = lax.bitcast_convert_type(quotient, f"int{8 * quotient.dtype.itemsize}")
        moved = lax.bitcast_convert_type(bits + request.param, quotient.dtype)
        return jnp.where(jnp.isfinite(quotient) & (quotient != 0), moved, quotient)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lax.div_p, "bind", rough)
        jax.clear_caches()
        assert jax.jit(jnp.divide)(7.0, 7.0) != 1
        yield
    jax.clear_caches()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_divide_is_still_correctly_rounded(dtype):
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(2, 20_000)) * 10.0 ** rng.integers(-12, 12, (2, 20_000))
    counts = np.mgrid[:200, 1:201].reshape(2, -1)
    edges = np.array(
        [1, np.nextafter(*np.array([1, 2], dtype)), np.nextafter(*np.array([2, 1], dtype))]
    )
    odd = [[1, 0, 0, np.inf, 1, np.nan], [0, 0, -3, 2, np.inf, 1]]
    pairs = np.concatenate([wide, counts, np.reshape(np.meshgrid(edges, edges), (2, -1)), odd], 1)
    values, totals = pairs.astype(dtype)
    with jax.enable_x64(dtype == "float64"), np.errstate(all="ignore"):
        np.testing.assert_array_equal(jax.jit(divide)(values, totals), values / totals)


def test_quantiles_keep_their_ranks(precision):
    atoms = np.arange(1, 31, dtype=precision)
    shares = atoms / 30
    discrete, prior = Discrete(atoms, np.ones(30)), dp.DirichletProcess(Normal(), 0.0)
    np.testing.assert_array_equal(jax.jit(discrete.icdf)(shares), atoms)
    np.testing.assert_array_equal(jax.jit(discrete.cdf)(atoms), shares)
    assert jax.jit(discrete.log_mass)(0.0, 31.0) == 0
    for posterior in prior.update(atoms), prior.update(atoms, log_weights=np.zeros(30)):
        np.testing.assert_array_equal(posterior.quantile(shares), atoms)
        np.testing.assert_array_equal(posterior.cdf(atoms), shares)


def test_vertices_keep_their_ranks():
    numbers = np.arange(1, 200_000, 2)
    for total in 100_000, 300_000, 40_000_001:
        found = jax.jit(_scaled)(numbers, total, 200_000)
        np.testing.assert_array_equal(found, numbers * total // 200_000)
