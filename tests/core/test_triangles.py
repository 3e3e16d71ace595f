import jax
import numpy as np
import pytest

from dpjax.core.triangles import cholesky, invert_lower, solve_lower


@pytest.mark.parametrize("size", [1, 3, 9, 64, 65])
def test_factors_and_solutions_match_numpy(size, float64):
    rng = np.random.default_rng(size)
    tall, values = rng.normal(size=(2, size + 3, size)), rng.normal(size=(2, size))
    matrix = tall.mT @ tall

    @jax.jit
    def results(matrix):
        root = cholesky(matrix)
        halfway = solve_lower(root, values)
        return root, invert_lower(root), solve_lower(root, halfway, transposed=True)

    root = np.linalg.cholesky(matrix)
    expected = root, np.linalg.inv(root), np.linalg.solve(matrix, values[..., None])[..., 0]
    for found, wanted in zip(results(matrix), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-9)


def test_an_indefinite_matrix_gives_nan():
    assert np.isnan(jax.jit(cholesky)(np.array([[1.0, 2.0], [2.0, 1.0]]))[1, 1])
