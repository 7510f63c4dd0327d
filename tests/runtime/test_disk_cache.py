import errno
import os
import stat
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import check, ramp

import sot
from sot.backends.llvm import disk_cache, engine


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SOT_CACHE_DIR", str(tmp_path / "Mixed Case"))
    return tmp_path / "Mixed Case"


def formula(x):
    return np.exp(x * 0.25) + x


def hits(function=formula):
    return check(function, ramp(50), ulps=4, backends=["llvm"]).disk_cache_hits


def test_second_compilation_is_read_from_a_private_folder(folder):
    assert [hits(), hits()] == [0, 1]
    assert [stat.S_IMODE(each.stat().st_mode) for each in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_other_code_and_other_processors_miss(monkeypatch):
    assert [hits(lambda x: x * 2 + 1), hits(lambda x: x * 3 + 1), hits(lambda y: y * 3 + 1)] == [0, 0, 1]
    monkeypatch.setitem(engine._host().options, "cpu", "generic")
    assert hits(lambda x: x * 3 + 1) == 0


def test_it_can_be_turned_off(folder, monkeypatch):
    monkeypatch.setenv("SOT_DISK_CACHE", " Off ")
    assert [hits(), hits(), folder.exists()] == [0, 0, False]


@pytest.mark.skipif(sys.platform != "linux", reason="the platform's folder is named by XDG_CACHE_HOME")
def test_default_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("SOT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [hits(), hits(), len(os.listdir(tmp_path / "sot"))] == [0, 1, 1]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:20], lambda data: data[:-1], lambda data: data[:99] + b"?" + data[100:]],
)
def test_a_damaged_file_is_replaced(folder, damage):
    hits()
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [hits(), hits()] == [0, 1]


def test_a_file_under_another_name_is_not_loaded(folder):
    hits(lambda x: x * 2 + 1), hits(lambda x: x * 3 + 1)
    first, second = folder.iterdir()
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0]), first.write_bytes(contents[1])
    assert hits(lambda x: x * 2 + 1) == 0


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_folder_that_others_can_write_is_refused(folder, mode, caplog):
    hits()
    folder.chmod(mode)
    assert [hits(), hits(lambda x: x * 2 + 1), len(os.listdir(folder))] == [0, 0, 1]
    assert caplog.text.count(str(folder)) == 1


def test_a_folder_of_another_user_is_refused(monkeypatch):
    hits()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert hits() == 0


def test_a_file_that_others_can_write_is_replaced(folder):
    hits()
    next(folder.iterdir()).chmod(0o666)
    assert [hits(), hits()] == [0, 1]


def fail_with(number):
    def fail(*args, **kwargs):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    monkeypatch.setattr(os, "replace", fail_with(errno.ENOSPC))
    assert [hits(), hits(), os.listdir(folder)] == [0, 0, []]


def test_a_read_only_disk_still_serves(monkeypatch):
    hits()
    for name in ("replace", "utime", "unlink"):
        monkeypatch.setattr(os, name, fail_with(errno.EROFS))
    assert [hits(), hits(lambda x: x * 2 + 1)] == [1, 0]


def test_a_file_in_place_of_the_folder(folder):
    folder.write_text("notes")
    assert [hits(), hits(), folder.read_text()] == [0, 0, "notes"]


def test_size_is_bounded_and_what_is_in_use_stays(folder):
    folder.mkdir(0o700)
    (folder / "a.txt").write_text("notes")
    favourite = disk_cache.name_for("favourite")
    disk_cache.store(favourite, b"code")
    with sot.utils.ENV_CACHE_MEGABYTES.guard(1):
        for number in range(300):
            name = disk_cache.name_for(number)
            disk_cache.store(name, bytes(10_000))
            os.utime(folder / name, (number, number))
            assert disk_cache.load(favourite) == b"code"
    assert 2**19 < sum(each.stat().st_size for each in folder.iterdir()) <= 2**20
    assert (folder / "a.txt").read_text() == "notes"


def test_racing_writers_never_show_a_partial_file(folder):
    name, versions = disk_cache.name_for("shared"), [bytes([number]) * 100_000 for number in range(4)]

    def race(content):
        return all(disk_cache.store(name, content) or disk_cache.load(name) in versions for _ in range(30))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(race, versions))
    assert os.listdir(folder) == [name]


def test_a_new_process_with_other_addresses_and_hashes_hits():
    program = """
        import numpy as np, sot

        def run(state, matrix, steps):
            history = []
            for step in range(steps):
                moved, spare = np.tanh(matrix @ state["x"]), np.sort(state["v"])
                if moved.sum() > 0.5:
                    moved, spare = spare, moved
                state["x"], state["v"] = moved + np.linalg.solve(matrix, spare), spare[::-1] * 0.5
                history.append(moved.max())
            return history

        def call(function):
            return function({"x": np.linspace(0, 1, 20), "v": np.ones(20)}, np.eye(20) + 0.01, 30)

        assert np.allclose(call(sot.symbolic_translate(run)), call(run))
        print(sot.stats().translations, sot.stats().disk_cache_hits, sot.stats().native_runs)
    """
    outputs = [
        subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], env=os.environ | variables).split()
        for variables in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2", "PYTHONMALLOC": "malloc"})
    ]
    assert outputs == [[b"1", b"0", b"1"], [b"1", b"1", b"1"]]
