"""A family's names load lazily, whichever is asked for first."""

import subprocess
import sys
from pathlib import Path

import pytest

import dpjax as dp
from dpjax.core.pytree import REGISTRY

ROOT = Path(__file__).parents[2]


def fresh(script):
    return subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()


def test_a_family_loads_only_when_it_is_named():
    listed = "print(*{name.split('.')[2] for name in sys.modules if '.families.' in name}, '|')"
    script = (
        f"import sys, dpjax as dp; dp.infer, dp.plot.chains, dp.presets.local; {listed};"
        f"from dpjax.weights import Evolving; {listed};"
        "from dpjax.inference.fitting import fit_model; print(dp.PolyaUrn in fit_model.registry)"
    )
    assert fresh(script) == ["|", "urn", "|", "True"]


def test_a_fresh_process_without_scikit_image_loads_every_class(tmp_path):
    dp.save(file := tmp_path / "part.npz", dp.components.MovingNormal())
    assert b'"components.MovingNormal"' in file.read_bytes()
    script = (
        "import sys; sys.modules['skimage'] = None;"
        f"import dpjax as dp; dp.load({str(file)!r});"
        "from dpjax.core.pytree import REGISTRY; print(*REGISTRY)"
    )
    dp.load(file)
    ours = {name for name, kind in REGISTRY.items() if ".families." in kind.__module__}
    assert {"UrnFit", "TopicFit", "LanguageFit", "SegmentationFit"} <= ours <= set(fresh(script))


def test_namespaces_list_their_lazy_names_and_refuse_others():
    assert "Evolving" in dir(dp.weights)
    with pytest.raises(AttributeError, match=r"dpjax\.weights.*Revolving"):
        _ = dp.weights.Revolving
