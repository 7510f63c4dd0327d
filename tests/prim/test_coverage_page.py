import re
import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "coverage.md").read_text()


def test_the_table_is_current():
    render = runpy.run_path(str(DOCS / "make_coverage.py"))["render"]
    assert render(PAGE) == PAGE, "run python docs/make_coverage.py"


@pytest.mark.parametrize("example", re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), ids=lambda _: "example")
def test_examples_run(example):
    exec(example, {"__name__": "example"})
