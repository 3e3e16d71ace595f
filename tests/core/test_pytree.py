import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpjax.core.pytree import Pytree, as_real, nodes, require_size, static


class Scale(Pytree):
    factor: float
    power: int = static(default=1)

    def requirements(self):
        yield self.factor > 0, "factor must be positive"


def test_classes_with_the_same_fields_never_share_compiled_code():
    def make(index):
        namespace = {"__annotations__": {"value": float}, "index": index, "__module__": __name__}
        return type("Same", (Pytree,), namespace)

    objects = [make(index)(1.0) for index in range(100)]
    # Tracing alone shows which code jit picked, and compiles nothing.
    sized = jax.jit(lambda node: jnp.zeros(node.index))
    assert [sized.eval_shape(node).size for node in objects] == list(range(100))
    structures = [jax.tree.structure(node) for node in objects]
    assert sum(a == b for a in structures for b in structures) == 100


def test_numbers_are_leaves_and_only_static_fields_retrace():
    traces = []

    @jax.jit
    def apply(scale):
        traces.append(scale.power)
        return scale.factor**scale.power

    assert [apply(node) for node in (Scale(2.0), Scale(3.0), Scale(3.0, 2))] == [2, 3, 9]
    assert traces == [1, 2]
    assert jax.grad(apply)(Scale(3.0, 2)).factor == 6


def test_rebuilding_skips_the_constructor():
    assert jax.tree.map(lambda leaf: -leaf, Scale(2.0)).factor == -2
    [(path, _)] = jax.tree.leaves_with_path(Scale(2.0))
    assert jax.tree_util.keystr(path) == ".factor"


def test_requirements_raise_only_on_concrete_values():
    with pytest.raises(ValueError, match="factor must be positive"):
        Scale(-1.0)
    assert jax.jit(Scale)(-1.0).factor == -1


def test_objects_are_frozen_and_replace_copies():
    node = Scale(2.0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        node.factor = 3.0
    assert (node.replace(factor=3.0).factor, node.factor) == (3, 2)
    with pytest.raises(TypeError, match="no field 'factr'"):
        node.replace(factr=3.0)


def test_nodes_finds_nested_objects_parents_first():
    inner = Scale(2.0)
    outer = inner.replace(factor={"inner": inner})
    assert list(nodes([outer, 1.0])) == [outer, inner]


@pytest.mark.parametrize(
    "value",
    [None, "1.5", ["1", "2"], 1j, [[1], [1, 2]], np.array(["2020"], "datetime64[D]"), {"a": 1}],
)
def test_as_real_refuses_what_is_not_numbers(value):
    with pytest.raises(TypeError, match="speed must be a number"):
        as_real(value, "speed")


def test_as_real_refuses_masked_and_complex_arrays():
    with pytest.raises(ValueError, match="masked"):
        as_real(np.ma.masked_equal([1.0, 2.0], 2.0), "speed")
    with pytest.raises(TypeError, match="not real"):
        as_real(jnp.array(1j), "speed")


def test_as_real_copies_and_widens():
    values = np.ones(2)
    assert not np.shares_memory(as_real(values, "values"), values)
    assert as_real(jnp.ones(2, jnp.float16), "values").dtype == np.float32
    assert jax.jit(lambda x: as_real([x, 2], "values"))(1).dtype == np.float32


@pytest.mark.parametrize("size", [0, 2**24 + 1, 4.0, True, None])
def test_sizes_are_plain_integers_in_range(size):
    with pytest.raises(ValueError, match="capacity must be a plain integer"):
        require_size("capacity", size)
