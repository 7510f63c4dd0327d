import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from harness import counting

from sot.autograd import closed_forms
from sot.ops import switches

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "gradients.md").read_text()


def test_the_page_runs(tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)))
    with counting() as growth:
        runpy.run_path(str(script))
    assert growth.native_runs >= 5


def test_the_page_lists_the_closed_forms():
    names = {switches.composite_name(each) for each in closed_forms.RULES if not isinstance(each, str)} - {None}
    listed = re.findall(r"`(\w+)`", PAGE.split("always expanded:")[1].split("##")[0])
    assert listed == sorted(name.rpartition(".")[2] for name in names)


def test_the_heat_solver_is_fitted():
    pytest.importorskip("scipy")
    fitted, truth = runpy.run_path(str(ROOT / "examples" / "fit_heat.py"))["main"]()
    np.testing.assert_allclose(fitted, truth, rtol=1e-4)


def test_the_network_learns_in_one_graph():
    with counting() as growth:
        accuracy = runpy.run_path(str(ROOT / "examples" / "train_network.py"))["main"]()
    assert (accuracy > 0.98, growth.native_runs, growth.breaks) == (True, 1, 0)
