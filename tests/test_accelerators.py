"""What a CPU can check of the programs for a GPU: they lower for CUDA, in bounded arrays."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dpjax as dp
from dpjax import components, distributions, inference, presets, stopping, weights
from dpjax.core.backend import DEVICE_ENTRIES
from dpjax.core.compiling import hasty_jit
from dpjax.data.rows import Rows
from dpjax.studies.structure import inner_programs
from tests.programs import logistic

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
Y, X, GROUPS = RANDOM.normal(size=250), RANDOM.normal(size=(250, 2)), np.arange(250) % 5
PRIOR = dp.DirichletProcess(distributions.Normal(), 1.0)
LEARNER = dp.Learner(PRIOR, stopping.PredictiveKL(0.01), 2048)
long = pytest.mark.long


@pytest.fixture(autouse=True, scope="module")
def as_if_on_a_gpu():
    """Traces made for one kind of machine must not serve the other."""
    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        yield
    jax.clear_caches()


def equations(jaxpr, seen):
    for equation in jaxpr.eqns:
        yield equation
        for inner in inner_programs(equation):
            if id(inner) not in seen:
                seen.add(id(inner))
                yield from equations(inner, seen)


def lowered_for_cuda(function, *arguments):
    """The program's operations, none of which may be a rough product or a call to the host."""
    traced = jax.jit(function).trace(*arguments)
    assert "callback" not in traced.lower(lowering_platforms=("cuda",)).as_text()
    found = list(equations(traced.jaxpr, set()))
    products = [each for each in found if each.primitive is jax.lax.dot_general_p]
    rough = [
        each
        for each in products
        if jax.lax.Precision.HIGHEST not in (each.params["precision"] or ())
    ]
    assert [place for place in map(origin, rough) if "tests" not in place] == []
    return found


def origin(equation):
    frames = equation.source_info.traceback.frames
    return next(
        f"{each.file_name}:{each.line_num}" for each in frames if "/jax/" not in each.file_name
    )


def most_entries(found):
    """Of any array but a fit's 1,000 draws, which are the result."""
    shapes = (getattr(each.aval, "shape", ()) for equation in found for each in equation.outvars)
    return max(math.prod(shape) for shape in shapes if not {1000, 4000} & {*shape[:2]})


def fit_and_score(model, y, x=None, **options):
    def job(key):
        fit = dp.infer(key, model, y, x, **options)
        return fit.log_prob(y, x), fit.status

    return job


JOBS = {
    "stopping": lambda: lambda key: LEARNER.learn(key, distributions.StudentT(3.0)),
    "tracking": lambda: lambda key: dp.Tracker(LEARNER, 0.7).track(key, distributions.Normal(Y)),
    "quantiles": lambda: lambda key: PRIOR.update(Y).draw(key, 8).icdf(0.3),
    "study": lambda: lambda key: dp.replicate(lambda key: LEARNER.learn(key, PRIOR.base), key, 9),
    "hierarchical": lambda: fit_and_score(presets.hierarchical(Y, GROUPS), Y, GROUPS),
    "variational": lambda: fit_and_score(presets.dirichlet_mixture(X), X, method="variational"),
}
SLOW_JOBS = {
    **{
        name: functools.partial(
            lambda preset: fit_and_score(preset(Y, X), Y, X), getattr(presets, name)
        )
        for name in (
            "local",
            "kernel_sticks",
            "probit_sticks",
            "order_based",
            "single_p",
            "linked_base",
        )
    },
    "urn": lambda: fit_and_score(presets.polya_urn(Y, GROUPS), Y, GROUPS),
    "spatial": lambda: fit_and_score(presets.spatial_gamma(Y, GROUPS), Y, GROUPS),
    "program": lambda: (
        lambda key: dp.infer(
            key,
            dp.Mixture(weights.Dirichlet(), components.Program(logistic)),
            1.0 * (Y > 0),
            X[:, 0],
            subjects=GROUPS,
        )
    ),
}


@pytest.mark.parametrize("name", [*JOBS, *(pytest.param(name, marks=long) for name in SLOW_JOBS)])
def test_a_job_lowers_in_bounded_arrays(name):
    assert most_entries(lowered_for_cuda((JOBS | SLOW_JOBS)[name](), KEY)) <= 4 * DEVICE_ENTRIES


@pytest.mark.parametrize("method", [None, pytest.param("variational", marks=long)])
def test_no_array_is_much_larger_than_a_million_wide_rows(method):
    model = presets.dirichlet_mixture(RANDOM.normal(size=(100, 32)))
    y = jax.ShapeDtypeStruct((10**6, 32), jnp.result_type(float))
    job = lambda key, y: dp.infer(key, model, y, num_chains=16, method=method).status  # noqa: E731
    assert most_entries(lowered_for_cuda(job, KEY, y)) <= 3 * y.size


def test_sums_over_a_million_rows_take_few_steps():
    rows = Rows.of(jnp.zeros((10**6, 8)), None, 10**6)
    labels = jax.ShapeDtypeStruct((10**6,), jnp.int32)
    found = lowered_for_cuda(
        lambda rows, labels: rows.totals(lambda y, x: jnp.outer(y, y), labels, 32), rows, labels
    )
    assert sum(each.params["length"] for each in found if each.primitive.name == "scan") <= 8
    assert not any(each.primitive.name.startswith("scatter") for each in found)


def test_few_rows_are_not_taken_one_at_a_time():
    sweep = inference.default_sweep(presets.dirichlet_mixture(Y[:50]), Y[:50])
    assert [repr(move) for move in sweep.moves[:2]] == [
        "Assignment(every=1)",
        "SplitMerge(every=1)",
    ]


def test_the_cpu_compiler_keeps_its_options(monkeypatch):
    monkeypatch.setattr(jax, "jit", lambda function, **options: options)
    assert hasty_jit(lambda: 0, True) == {"compiler_options": None}
