from pathlib import Path

import jax
import numpy as np
import pytest

import dpjax as dp

KEY = jax.random.key(0)


def draws(low=0.25, high=3.5, shape=()):
    return lambda key, scale: scale * jax.random.uniform(key, shape, minval=low, maxval=high)


def run(file, function=None, key=KEY, count=20, scales=(1.5, 2.5), batch_size=8):
    grid = {"scale": scales}
    return dp.replicate(
        function or draws(), key, count, grid=grid, batch_size=batch_size, checkpoint=file
    )


def test_saved_rows_are_used_and_not_computed_again(tmp_path):
    file = tmp_path / "study.npz"
    first = run(file)
    saved = dp.load(file)
    dp.save(file, saved | {"rows": [np.zeros(16, np.float32)]})
    resumed = run(file)
    assert np.all(resumed[:8] == 0)
    np.testing.assert_array_equal(resumed[8:], first[8:])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"key": jax.random.key(1)}, "key"),
        ({"batch_size": 4}, "batch size"),
        ({"scales": [1.5]}, "grid shape"),
        ({"scales": [1.5, 2.75]}, "function or its settings"),
        ({"function": draws(high=3.75)}, "function or its settings"),
        ({"function": draws(shape=(2,))}, "output shapes"),
        ({"function": draws(low=3.5, high=0.25)}, "do not repeat"),
    ],
)
def test_another_study_s_checkpoint_is_refused_and_left_alone(tmp_path, change, named):
    file = tmp_path / "study.npz"
    run(file)
    before = file.read_bytes()
    with pytest.raises(ValueError, match=f"different study.*{named}"):
        run(file, **change)
    assert file.read_bytes() == before


def test_a_checkpoint_of_other_data_is_refused(tmp_path):
    def resample(data):
        def draw(key):
            return jax.random.choice(key, data)

        return dp.replicate(draw, 0, 3, checkpoint=tmp_path / "study.npz")

    resample(np.arange(5000.0))
    with pytest.raises(ValueError, match=r"different study.*function or its settings"):
        resample(np.arange(5000.0) + 1)


def test_other_files_and_places_are_refused(tmp_path):
    dp.save(tmp_path / "other.npz", [1, 2])
    with pytest.raises(ValueError, match="not a study's checkpoint"):
        run(tmp_path / "other.npz")
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        run(tmp_path / "missing" / "study.npz")
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda: run(tmp_path / "study.npz"))()


def test_a_checkpoint_from_another_dpjax_resumes_if_its_results_repeat(tmp_path):
    file = tmp_path / "study.npz"
    first = run(file)
    saved = dp.load(file)
    del saved["study"]["library"]
    saved["study"] |= {"function or its settings": "older", "program": "older"}
    dp.save(file, saved | {"rows": [np.nextafter(saved["rows"][0][:16], 0)]})
    with pytest.raises(ValueError, match="do not repeat"):
        run(file, draws(high=3.75))
    np.testing.assert_allclose(run(file), first, rtol=1e-6)


def test_a_checkpoint_from_before_results_gained_fields_is_run_again(tmp_path):
    def fuller(draw):
        return lambda key, scale: (jax.random.normal(key), draw(key, scale))

    file = tmp_path / "study.npz"
    first = run(file)
    saved = dp.load(file)
    dp.save(file, saved | {"study": saved["study"] | {"library": "older"}})
    with pytest.raises(ValueError, match="do not repeat"):
        run(file, fuller(draws(high=3.75)))
    with pytest.warns(UserWarning, match="gained fields"):
        np.testing.assert_array_equal(run(file, fuller(draws()))[1], first)


def test_a_checkpoint_of_the_first_release_resumes(tmp_path):
    def study(factor):
        def scaled(key, scale):
            return factor * scale * jax.random.key_data(key)[0]

        return run(file, scaled)

    file, saved = tmp_path / "study.npz", dp.load(Path(__file__).with_name("checkpoint_1.npz"))
    here = {"JAX version": jax.__version__, "kind of device": jax.devices()[0].device_kind}
    # Rows beyond the first batch are marked, to show that they are not computed again.
    rows = np.where(np.arange(16) < 8, saved["rows"][0][:16], np.float32(-1))
    dp.save(file, {"study": saved["study"] | here, "rows": [rows]})
    with pytest.raises(ValueError, match="do not repeat"):
        study(3.0)
    np.testing.assert_array_equal(study(2.0).ravel(), [*rows, *saved["rows"][0][16:]])


def saved_rows(file):
    saved = dp.load(file)
    return [len(part["rows"][0]) for part in (saved if isinstance(saved, list) else [saved])]


def test_a_checkpoint_grows_and_never_shrinks(tmp_path):
    file, whole = tmp_path / "study.npz", run(None, count=30)
    run(file, count=7)
    dp.save(file, dp.load(file) | {"rows": [np.zeros(14, np.float32)]})
    grown = run(file, count=30)
    assert np.all(grown[:7] == 0)
    np.testing.assert_array_equal(grown[7:], whole[7:])
    np.testing.assert_array_equal(run(file, count=9), grown[:9])
    assert saved_rows(file) == [60]


def test_a_rearranged_program_is_compared_on_the_replications_asked_for(tmp_path):
    file = tmp_path / "study.npz"
    first, saved = run(file), dp.load(file)
    dp.save(file, saved | {"study": saved["study"] | {"program": "rearranged"}})
    np.testing.assert_array_equal(run(file, count=2), first[:2])


def test_each_program_of_a_grid_resumes_by_itself(tmp_path):
    def study(count, sizes=(2, 3, 5), checkpoint=tmp_path / "study.npz"):
        def total(key, size, scale):
            return draws(shape=(size,))(key, scale).sum()

        grid = {"scale": [1.5, 2.5], "size": sizes}
        return dp.replicate(total, KEY, count, grid=grid, batch_size=4, checkpoint=checkpoint)

    file, whole = tmp_path / "study.npz", study(12, checkpoint=None)
    study(10)
    cuts = zip(dp.load(file), (20, 4, 0), strict=True)
    dp.save(file, [part | {"rows": [part["rows"][0][:cut]]} for part, cut in cuts])
    np.testing.assert_array_equal(study(5), whole[:5])
    assert saved_rows(file) == [20, 10, 10]
    np.testing.assert_array_equal(study(12), whole)
    for sizes, named in ((2, 3), "programs for the grid"), ((2, 5, 3), "function or its settings"):
        with pytest.raises(ValueError, match=f"different study.*{named}"):
            study(12, sizes)
    assert saved_rows(file) == [24] * 3


def test_only_a_cpu_must_repeat_its_bits(tmp_path, monkeypatch):
    def rounded(factor):
        study = saved["study"] | {"program": "rearranged"}
        dp.save(file, {"study": study, "rows": [saved["rows"][0] * np.float32(factor)]})
        return run(file)

    file = tmp_path / "study.npz"
    first, saved = run(file), dp.load(file)
    with pytest.raises(ValueError, match="do not repeat"):
        rounded(1 + 1e-5)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(rounded(1 + 1e-5), first, rtol=2e-5)
    with pytest.raises(ValueError, match="do not repeat"):
        rounded(1.01)
