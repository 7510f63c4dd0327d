"""The report as a page."""

import re
import runpy
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from harness import ramp

import sot

MARKUP = "</td></pre></style><script>alert(1)</script><img src=x onerror=alert(2)>&amp;"
PROGRAM = f'''
import numpy as np

def helper(x):
    return np.sort(x)  # {MARKUP}

def marked_up(x, table):
    y = helper(x * table["{MARKUP}"] + 1.0)
    print("{MARKUP}")
    return y * y

marked_up.__qualname__ = "{MARKUP}"
'''


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text, self.rows = set(), [], "", []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag == "tr":
            self.rows.append([dict(attributes).get("class"), ""])

    def handle_data(self, data):
        self.text += data
        if self.rows:
            self.rows[-1][1] += data

    def runner_of(self, source):
        return next(runner for runner, text in self.rows if source in text)


@pytest.fixture
def report(tmp_path):
    script = tmp_path / '<b>"é".py'
    script.write_text(PROGRAM, encoding="utf-8")
    return sot.explain(runpy.run_path(str(script))["marked_up"], ramp(5), {MARKUP: 2.0})


def test_markup_in_the_program_stays_text(report, tmp_path):
    report.save(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert f'print("{MARKUP}")' in page.text and '<b>"é".py' in page.text
    assert not page.tags & {"script", "img", "link", "a", "iframe"}
    assert not {name for name, _ in page.attributes} & {"src", "href", "onerror"}


def test_lines_are_coloured_by_who_runs_them(report):
    page = Page(report.html())
    runners = [page.runner_of(source) for source in ("y = helper(", "np.sort(x)", "print(", "return y * y")]
    assert runners == ["native", "library", "python", "native"]
    for wanted in (
        "x is an array of float64 with shape (5,)",
        "multiply, add in one pass",
        "taken 1 time",
        "call[sort]",
    ):
        assert wanted in page.text


def test_a_notebook_gets_the_same_page_in_a_frame(report):
    frame = Page(report._repr_html_())
    assert frame.tags == {"iframe"} and dict(frame.attributes)["srcdoc"] == report.html()


def test_a_function_without_source_has_a_page():
    report = sot.explain(eval("lambda x: x * 2.0"), ramp(3))
    assert "1 graph" in Page(report.html()).text


def softmax(x):
    shifted = np.exp(x - x.max(axis=1, keepdims=True))
    return shifted / shifted.sum(axis=1, keepdims=True)


def escape_times(c, out):
    for i in range(len(c)):
        z, count = 0.0, 0
        while count < 200 and z < 2.0:
            z, count = z * z + c[i], count + 1
        out[i] = count


def one_by_one(a, b):
    for i in range(len(a)):
        b[i] = a[i] * 2.0


@pytest.mark.parametrize(
    ("function", "args", "kind"),
    [
        (softmax, [ramp(600, 600)], "band"),
        (escape_times, [np.linspace(0, 1, 5000), np.zeros(5000)], "shared loop"),
        (one_by_one, [ramp(1000), ramp(1000)], "vectorised loop"),
    ],
)
def test_every_kind_of_loop_is_shown(function, args, kind):
    report = sot.explain(function, *args)
    assert kind in [loop.kind for loop in report.translations[0].loops] and kind in Page(report.html()).text


def test_the_documented_example_prints_what_the_docs_show(tmp_path, monkeypatch, capsys):
    text = (Path(__file__).parents[2] / "docs" / "diagnosing.md").read_text()
    program, shown = re.search(r"```python\n(.*?)```\n\n```text\n(.*?)```", text, re.DOTALL).groups()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SOT_MIN_GRAPH_SIZE")
    Path("spring.py").write_text(program)
    runpy.run_path("spring.py")
    assert capsys.readouterr().out.splitlines()[2:] == shown.splitlines()[2:]
    assert "taken 2,000 times" in Path("report.html").read_text()


def test_the_generated_pages_are_up_to_date():
    docs = Path(__file__).parents[2] / "docs"
    for name, text in runpy.run_path(str(docs / "make_reference.py"))["pages"]().items():
        assert (docs / name).read_text() == text, "run python docs/make_reference.py"
