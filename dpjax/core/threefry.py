"""JAX's default random generator, with the same bits, as straight-line code.

On the CPU JAX compiles every split and draw as a loop of several kernels. A sampler's sweep has
dozens of them, which made up a third of its compile time. Written out, each fuses into one kernel.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

from dpjax.core.backend import on_cpu

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def unrolled(key: Array) -> Array:
    """An equivalent key for use inside compiled code. It must not be returned or saved."""
    if not on_cpu() or str(jax.random.key_impl(key)) != "threefry2x32":
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_UNROLLED)


def _hash(key: Array, counts: Array) -> tuple[Array, Array]:
    """Twenty rounds of Threefry-2x32 (Salmon et al. 2011) on the pairs (0, count)."""
    # Primitives trace several times as fast as operators, and each shape is traced anew.
    low, high = (lax.broadcast(each, counts.shape) for each in jnp.unstack(key))
    schedule = low, high, lax.bitwise_xor(lax.bitwise_xor(low, high), np.uint32(0x1BD11BDA))
    first, second = low, lax.add(counts, high)
    for group in range(5):
        for bits in _ROTATIONS[group % 2]:
            first = lax.add(first, second)
            left = lax.shift_left(second, np.uint32(bits))
            right = lax.shift_right_logical(second, np.uint32(32 - bits))
            second = lax.bitwise_xor(first, lax.bitwise_or(left, right))
        first = lax.add(first, schedule[(group + 1) % 3])
        second = lax.add(second, lax.add(schedule[(group + 2) % 3], np.uint32(group + 1)))
    return first, second


def _once(bits: Array) -> Array:
    """`bits`, through a reduction. XLA would copy the whole hash into every kernel that uses it."""
    return jnp.max(bits[..., None] * np.array([0, 1], bits.dtype), axis=-1)


def _counts(shape: tuple[int, ...]) -> Array:
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)


@jax.jit
def _fold_in(key: Array, data: Array) -> Array:
    counts = jnp.asarray(data, np.uint32)[..., None]
    return _once(jnp.where(jnp.arange(2) == 0, *_hash(key, counts)))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    first, second = _hash(key, _counts(shape))
    if width == 64:
        return _once((first.astype(np.uint64) << 32) | second.astype(np.uint64))
    return _once(first ^ second).astype(f"uint{width}")


_UNROLLED = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="threefry2x32")),
    split=lambda key, shape: _fold_in(key, _counts(shape)),
    random_bits=_bits,
    fold_in=_fold_in,
    name="unrolled_threefry2x32",
    tag="fry",
)
