"""A report as one HTML page, without scripts or links to anything else.

Every piece of text goes through `tag`, which escapes whatever is not already `Markup`.
"""

from __future__ import annotations

import html
import os
from collections.abc import Iterable
from importlib import resources
from typing import TypeAlias

from sot.diagnostics.coverage import Line, Listing, Runner, library_calls, listings
from sot.diagnostics.terminal import TOO_SMALL, first_reasons, grouped_recompiles, is_too_small
from sot.report import Break, Report, Translation, source_lines
from sot.utils.wording import counted, duration

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Markup(str):
    """Text that is HTML already."""


Content: TypeAlias = "str | Iterable[Content] | None"


def _render(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else html.escape(content)
    return "".join(map(_render, content or ()))


def tag(name: str, *content: Content, **attributes: str) -> Markup:
    """`name` may be followed by classes, as in "div.card.wide"."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    spelt = "".join(f' {key}="{html.escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{spelt}>{_render(content)}</{name}>")


def _section(title: str, items: list[Markup], *introduction: Content) -> Markup | None:
    return tag("section", tag("h2", title), introduction, items) if items else None


def _place(filename: str, *lines: int) -> Markup:
    return tag("span.place", f"{os.path.basename(filename)}:{', '.join(map(str, lines))}", title=filename)


def _swatch(runner: Runner, text: str) -> Markup:
    return tag(f"span.key.{runner.name.lower()}", text)


def _times(report: Report) -> list[Markup]:
    times, total = report.times, report.times.running or 1
    parts = [(Runner.NATIVE, times.native), (Runner.LIBRARY, times.library), (Runner.PYTHON, times.python)]
    bar = (tag(f"span.{runner.name.lower()}", style=f"width:{seconds / total:.2%}") for runner, seconds in parts)
    keys = (_swatch(runner, f"{runner.value} {duration(seconds)} ({seconds / total:.0%})") for runner, seconds in parts)
    return [
        tag("div.bar", bar),
        tag("p", keys, tag("span.faint", f"compiling took another {duration(times.compiling)}")),
    ]


def _card(badge: str, place: Markup, kind: str, details: Content, hint: str) -> Markup:
    heading = tag("header", tag("span.badge", badge), place, tag("span.faint", kind))
    return tag("article.card", heading, details, tag("p.hint", tag("b", "Hint: "), hint))


def _break(found: Break, badge: str) -> Markup:
    source = [tag("pre", line.strip()) for line in source_lines(found.filename, found.lineno)]
    calls = [
        tag("p.faint", f"called from {call.function} at ", _place(call.filename, call.lineno))
        for call in reversed(found.calls)
    ]
    details = [tag("p", found.reason), *source, *calls]
    return _card(badge, _place(found.filename, found.lineno), found.kind.__name__, details, found.hint)


def _recompiles(report: Report) -> list[Markup]:
    return [
        _card(
            counted(len(group), "time"),
            _place(group[0].filename, group[0].lineno),
            group[0].function,
            [tag("p", reason) for reason in first_reasons(group)],
            group[0].hint,
        )
        for group in grouped_recompiles(report)
    ]


def _source(report: Report) -> list[Markup]:
    remarks = {place: ", ".join(names) for place, names in library_calls(report).items()}
    remarks |= {
        (each.filename, each.lineno): f"break, {each.frequency}" if each.times_taken else "break"
        for each in report.breaks
    }

    def row(filename: str, line: Line) -> Markup:
        runner = line.runner
        remark = remarks.get((filename, line.number)) or (runner.value if runner else "")
        cells = tag("td.number", str(line.number)), tag("td.code", line.text), tag("td.remark", remark)
        return tag(f"tr.{runner.name.lower()}" if runner else "tr", cells)

    def table(listing: Listing) -> Markup:
        heading = tag("h3", listing.function, " ", _place(listing.filename, listing.lines[0].number))
        return tag("div", heading, tag("table.source", (row(listing.filename, line) for line in listing.lines)))

    return [table(each) for each in listings(report)]


def _loops(translation: Translation) -> Markup:
    rows = []
    for loop in translation.loops:
        files = dict.fromkeys(filename for filename, _ in loop.places)
        places = (_place(file, *(line for name, line in loop.places if name == file)) for file in files)
        rows.append(tag("tr", tag("td.kind", loop.kind), tag("td", loop.description), tag("td", places)))
    return tag("table.loops", rows)


def _graph(translation: Translation, is_open: bool) -> Markup:
    site, graph = translation.site, str(translation.graph)
    state = counted(len(translation.loops), "fused loop") if translation.is_compiled else "left to CPython"
    name = tag("b", f"SIR_{translation.number}")
    summary = tag(
        "summary", name, f" {site.function} from ", _place(site.filename, site.lineno), tag("span.faint", state)
    )
    guards = tag("ul", (tag("li", each) for each in translation.guards))
    parts = [
        _loops(translation) if translation.loops else None,
        tag("details", tag("summary", counted(len(translation.guards), "guard")), guards),
        tag("details", tag("summary", f"graph, {counted(len(graph.splitlines()), 'line')}"), tag("pre", graph)),
    ]
    return tag("details.card", summary, parts, **({"open": ""} if is_open else {}))


def format_page(report: Report) -> str:
    rewrites = [tag("pre", str(each)) for each in dict.fromkeys(report.rewrites)]
    opened = [each for each in report.translations if each.is_compiled and each.loops][:3]
    body = [
        tag("h1", report.title),
        tag("p.summary", report.summary),
        _times(report),
        tag("p.hint", TOO_SMALL) if is_too_small(report) else None,
        _section("Fallbacks", [_break(each, "runs in CPython") for each in report.fallbacks]),
        _section("Graph breaks", [_break(each, each.frequency or "not taken") for each in report.breaks]),
        _section("Recompilations", _recompiles(report)),
        _section("Source", _source(report)),
        _section("Graphs, fused loops and guards", [_graph(each, each in opened) for each in report.translations]),
        _section("Rewrites", rewrites),
    ]
    head = [
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        tag("title", f"sot: {report.title}"),
        tag("style", Markup(resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8"))),
    ]
    return f"<!doctype html>\n{tag('html', tag('head', head), tag('body', body), lang='en')}\n"


def embed(page: str) -> str:
    """For a notebook, whose styles and the page's must not mix."""
    return str(tag("iframe", srcdoc=page, sandbox="", style="width:100%;height:40em;border:0;resize:vertical"))
