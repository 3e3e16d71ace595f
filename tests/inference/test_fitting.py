import jax
import pytest

import dpjax as dp
from dpjax.inference.fitting import fit_model


class Echo:
    """A kind of model whose fit is what its function was given."""


@fit_model.register(Echo)
def _echo(model, key, y, x, options):
    return y, x, options.num_chains, options.sizes(2, 30, 40)


def test_a_registered_model_has_its_own_defaults():
    key = jax.random.key(0)
    assert dp.infer(key, Echo(), "y") == ("y", None, None, (2, 30, 40, 1))
    assert dp.infer(key, Echo(), "y", "x", 3, 0, thin=5) == ("y", "x", 3, (3, 0, 40, 5))
    with pytest.raises(ValueError, match="num_draws"):
        dp.infer(key, Echo(), "y", num_draws=0)


def test_other_things_are_refused():
    with pytest.raises(TypeError, match=r"model must be .*Mixture.*got str"):
        dp.infer(jax.random.key(0), "dirichlet", [1.0])
    with pytest.raises(ValueError, match="cannot continue a list"):
        dp.extend([], 5)
