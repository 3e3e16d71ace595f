"""Floating-point tools that keep float32 honest."""

from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from dpjax.core.pytree import Pytree


def real(value: ArrayLike | Sequence[ArrayLike]) -> Array:
    """`value` in the working precision: float64 if x64 is on, otherwise float32."""
    return jnp.asarray(value, jnp.result_type(float))


def epsilon() -> float:
    """The machine epsilon of the working precision."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def just_below(values: Array) -> Array:
    """A float or two less, and never subnormal, which would compare equal to zero."""
    return values - jnp.maximum(
        epsilon() * jnp.abs(lax.stop_gradient(values)), jnp.finfo(values.dtype).tiny
    )


def divide(values: ArrayLike, total: ArrayLike) -> Array:
    """`values / total`, correctly rounded, so that 3 / 10 equals 0.3 and n / n equals 1.

    A GPU's own quotient may be an ulp or two off, and so may XLA's product with a reciprocal. So
    it serves only as a guess, which the exact remainder corrects, unless a number is not normal.
    """
    return _quotient(*jnp.broadcast_arrays(real(values), real(total)))


@jax.custom_jvp
def _quotient(values: Array, total: Array) -> Array:
    info, integer = jnp.finfo(values.dtype), jnp.dtype(f"int{8 * values.dtype.itemsize}")
    unit, top = 1 << info.nmant, (1 << info.nexp) - 1

    def parts(number: Array) -> tuple[Array, Array]:
        bits = lax.bitcast_convert_type(number, integer)
        return (bits >> info.nmant) & top, (bits & (unit - 1)) | unit

    (upper, dividend), (lower, divisor) = parts(values), parts(total)
    short = (dividend < divisor).astype(integer)
    dividend <<= short
    guess = (real(dividend) / real(divisor) * unit).astype(integer)
    # Both products wrap around, but their difference is small and so comes out right.
    remainder = dividend * unit - guess * divisor
    # The floor can err only beside a whole number, where the rounding after it makes amends.
    steps = jnp.floor(real(remainder) / real(divisor)).astype(integer)
    digits = guess + steps + (2 * (remainder - steps * divisor) > divisor).astype(integer)
    exponent = upper - lower - short + top // 2
    size = lax.bitcast_convert_type((exponent - 1) * unit + digits, values.dtype)

    normal = jnp.minimum(jnp.minimum(upper, lower), exponent) > 0
    normal &= jnp.maximum(jnp.maximum(upper, lower), exponent) < top
    signed = jnp.where((values < 0) == (total < 0), size, -size)
    return jnp.where(normal, signed, values / total)


@_quotient.defjvp
def _quotient_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    quotient = _quotient(*primals)
    return quotient, (tangents[0] - quotient * tangents[1]) / primals[1]


def to_ordered(values: Array) -> Array:
    """Unsigned integers that sort as `values` do, with both zeros equal."""
    width = 8 * values.dtype.itemsize
    bits = lax.bitcast_convert_type(jnp.where(values == 0, 0, values), jnp.dtype(f"uint{width}"))
    sign = bits.dtype.type(1 << (width - 1))
    return jnp.where(bits >= sign, ~bits, bits | sign)


def from_ordered(codes: Array) -> Array:
    """The inverse of `to_ordered`."""
    width = 8 * codes.dtype.itemsize
    sign = codes.dtype.type(1 << (width - 1))
    bits = jnp.where(codes >= sign, codes ^ sign, ~codes)
    return lax.bitcast_convert_type(bits, jnp.dtype(f"float{width}"))


def first_true(predicate: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The smallest float in [low, high] at which a rising predicate holds, or else `high`.

    Bisecting bit patterns needs no bracket, and one step a bit reaches any magnitude exactly.
    """

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        left, right = bounds
        middle = left + (right - left) // 2
        holds = predicate(from_ordered(middle)) | (left == right)
        return jnp.where(holds, left, middle + 1), jnp.where(holds, middle, right)

    bounds = to_ordered(low), to_ordered(high)
    found = from_ordered(lax.fori_loop(0, 8 * low.dtype.itemsize, halve, bounds)[1])
    # Subnormals compare equal to zero, so a search for zero ends on the most negative of them.
    return jnp.where(jnp.abs(found) < jnp.finfo(found.dtype).tiny, 0, found)


def invert(function: Callable[[Array], Array], target: Array) -> Array:
    """The smallest x with `function(x) >= target`, elementwise, with implicit gradients."""
    edge = jnp.full_like(target, jnp.finfo(target.dtype).max)
    root = first_true(lambda x: lax.stop_gradient(function(x) >= target), -edge, edge)
    root = jnp.where(jnp.isnan(target), jnp.nan, root)
    inside = jnp.abs(root) < edge
    root = jnp.where(inside, root, jnp.sign(root) * jnp.inf)
    point = jnp.where(inside, root, 1)
    value, slope = jax.jvp(function, (point,), (jnp.ones_like(point),))
    smooth = inside & (slope > 0) & jnp.isfinite(slope)
    # Zero in value; its derivative is the implicit function theorem's.
    miss = jnp.where(smooth, value - target, 0)
    return root - (miss - lax.stop_gradient(miss)) / lax.stop_gradient(jnp.where(smooth, slope, 1))


class LongSum(Pytree):
    """A running total with its rounding error, so that small terms are never lost (Knuth)."""

    high: Array
    low: Array

    @classmethod
    def of(cls, value: ArrayLike) -> Self:
        return cls(real(value), jnp.zeros_like(real(value)))

    @property
    def value(self) -> Array:
        return self.high + self.low

    def add(self, term: Array) -> Self:
        term = term + self.low
        total = self.high + term
        taken = total - self.high
        return self.replace(high=total, low=(self.high - (total - taken)) + (term - taken))


def per_row(values: Array, like: Array) -> Array:
    """`values` [N] with trailing axes added to broadcast against `like` [N, ...]."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))
