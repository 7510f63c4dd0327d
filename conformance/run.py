"""Runs test suites of CPython and NumPy plainly and translated, and compares how each test ends."""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from recorder import read_outcomes

HERE = Path(__file__).resolve().parent
FAULTS = ("crashed", "internal error")  # No exception excuses these.
_CPYTHON = """grammar scope exceptions with generators listcomps setcomps dictcomps genexps unpack unpack_ex patma descr
    dataclasses int float math"""
_NUMPY = """_core.indexing _core.numeric _core.umath _core.scalarmath _core.shape_base lib.shape_base
    _core.function_base lib.function_base _core.einsum linalg.linalg"""
SUITES = {f"cpython.{name}": f"test.test_{name}" for name in _CPYTHON.split()} | {
    f"numpy.{name.lstrip('_')}": "numpy." + name.replace(".", ".tests.test_") for name in _NUMPY.split()
}


def run_suite(suite, folder, *options):
    """Each test's outcome. After a crash, a new process goes on with the next test."""
    record = folder / f"{suite}{''.join(options)}.jsonl"
    record.unlink(missing_ok=True)
    path = importlib.util.find_spec(SUITES[suite]).origin
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "recorder",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:logging",
        "-c",
        os.devnull,
    ]
    command += ["--assert=plain", "--tb=short", "-q", "-m", "not slow", f"--record={record}", *options, path]
    command += ["--doctest-modules"] * suite.startswith("cpython")
    search_path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    settings = {"SOT_MIN_GRAPH_SIZE": "0", "SOT_STRICT_MODE": "0", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment = os.environ | settings | {"PYTHONPATH": search_path}
    outcomes = {}
    while True:
        with tempfile.TemporaryDirectory() as scratch:
            ended = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, errors="replace")
        known, outcomes = len(outcomes), read_outcomes(record)
        last = next(reversed(outcomes.values()), {})
        if len(outcomes) > known and last["status"] == "crashed":
            print(f"{suite}::{last['test']} ended its process with code {ended.returncode}\n{ended.stderr[:4000]}")
        elif outcomes and ended.returncode in (0, 1, 5):  # All passed, some failed, or none was left.
            return outcomes
        else:
            raise SystemExit(f"{suite} ended with code {ended.returncode}:\n{ended.stdout}{ended.stderr}")


def difference(plain, translated):
    if translated["status"] in FAULTS or plain["status"] == "passed" != translated["status"]:
        return f"{translated['status']}\n{translated['detail']}"
    if plain["status"] == "passed" and set(plain["warnings"]) != set(translated["warnings"]):
        return f"warns of {set(translated['warnings'])}, not of {set(plain['warnings'])}"
    return None


def compare(suite, folder, exceptions):
    """Prints each fault, and counts the tests that pass plainly, translated, natively, are excepted and are faults."""
    plain, translated = run_suite(suite, folder), run_suite(suite, folder, "--translate")
    passing = [translated[test] for test in plain if plain[test]["status"] == "passed"]
    differences = {test: text for test in plain if (text := difference(plain[test], translated[test]))}
    excepted = {
        test
        for test in differences
        if translated[test]["status"] not in FAULTS
        and any(fnmatchcase(f"{suite}::{test}", each) for each in exceptions)
    }
    for test in sorted(differences.keys() - excepted):
        print(f"{suite}::{test} {differences[test]}\n", flush=True)
    agreeing = [each for each in passing if each["test"] not in differences]
    native = sum(each["native"] for each in agreeing)
    return len(passing), len(agreeing), native, len(excepted), len(differences) - len(excepted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help="names, or their beginnings, of: " + ", ".join(SUITES))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="suites that run at once")
    parser.add_argument("--records", type=Path, default=HERE.parent / "build/conformance", help="folder for outcomes")
    options = parser.parse_args()
    chosen = []
    for prefix in options.suites or [""]:
        matching = [suite for suite in SUITES if suite.startswith(prefix.lower())]
        chosen += matching or parser.error(f"no suite begins with {prefix!r}")
    chosen = list(dict.fromkeys(chosen))
    if missing := [suite for suite in chosen if not importlib.util.find_spec(SUITES[suite])]:
        parser.error(f"this Python was installed without {', '.join(SUITES[suite] for suite in missing)}")
    options.records.mkdir(parents=True, exist_ok=True)
    listed = tomllib.loads((HERE / "exceptions.toml").read_text())["exception"]
    exceptions = [test for each in listed for test in each["tests"]]

    with ThreadPoolExecutor(options.jobs) as pool:
        counts = list(pool.map(lambda suite: compare(suite, options.records.resolve(), exceptions), chosen))
    totals = [sum(column) for column in zip(*counts, strict=True)]
    print("| Suite | Pass plainly | Pass translated | Of those, ran native code | Excepted | Faults |")
    print("|---|--:|--:|--:|--:|--:|")
    for suite, row in zip([*chosen, "All"], [*counts, totals], strict=True):
        print("|", " | ".join([suite, *(f"{count:,}" for count in row)]), "|")
    return bool(totals[-1])


if __name__ == "__main__":
    sys.exit(main())
