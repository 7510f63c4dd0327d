import re
import runpy
from pathlib import Path

from harness import counting

PAGE = Path(__file__).parents[2] / "docs" / "passes.md"


def test_the_examples_run_in_native_code(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples))
    with counting() as growth:
        runpy.run_path(str(script))
    assert len(examples) == 6
    assert growth.native_runs >= 2 * len(examples) and growth.breaks == growth.fallbacks == 0
