"""The cache drops what was used least recently, and nothing that a process is using."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from build_workshop import REPOSITORY, answer, answering, build, finish, start_build

from codegen.loading import cached_package
from runtime.build import BuildError, cache_directory, clean, doctor, eviction

HOLD = """
import sys
from pathlib import Path
from runtime.build import eviction
eviction.hold(Path(sys.argv[1]))
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def one_megabyte(monkeypatch):
    monkeypatch.setenv("OPMILL_CACHE_MB", "1")


def plant(name, kilobytes, used=None):
    """A file of the cache. Its entry was last used that many seconds after 1970."""
    file = cache_directory() / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(os.urandom(kilobytes * 1000))
    entry = cache_directory().joinpath(*name.split("/")[:2])
    if used:
        os.utime(entry, (used, used))
    return entry


def add(name, kilobytes):
    eviction.make_room(eviction.hold(plant(name, kilobytes)))


@contextmanager
def held_elsewhere(entry):
    with subprocess.Popen(
        [sys.executable, "-c", HOLD, entry],
        cwd=REPOSITORY,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline()
        yield
        process.kill()


def test_the_least_recently_used_go_until_the_rest_fit():
    oldest = [plant("packages/a/x.py", 250, 1), plant("packages/a.done", 1, 1)]
    older = plant("formatted/b", 250, 2)
    kept = [plant("libraries/c/lib.so", 250, 3), plant("instances/d.cpp", 250, 4)]
    text = plant("texts/e.yaml", 1, 1)
    add("libraries/new/lib.so", 250)
    assert not any(path.exists() for path in [*oldest, older])
    assert all(path.exists() for path in [*kept, text])


def test_small_additions_add_up():
    old = plant("libraries/old/lib.so", 800, 1)
    add("libraries/0/lib.so", 30)
    assert old.exists()
    for number in range(1, 6):
        add(f"libraries/{number}/lib.so", 30)
    assert not old.exists()


def test_a_use_makes_an_entry_recent():
    used, unused = (plant(f"libraries/{n}/lib.so", 400, n) for n in (1, 2))
    with held_elsewhere(used):
        pass
    add("libraries/new/lib.so", 400)
    assert used.exists() and not unused.exists()


def test_an_entry_stays_while_its_process_lives_and_no_longer():
    entry = plant("packages/a/x.py", 2000)
    with held_elsewhere(entry):
        add("libraries/first/lib.so", 200)
        assert entry.exists()
    add("libraries/second/lib.so", 200)
    assert not entry.exists()


def test_this_process_keeps_its_own_entries_also_after_clean():
    add("libraries/first/lib.so", 1)
    clean()
    add("libraries/large/lib.so", 2000)
    assert (cache_directory() / "libraries/large/lib.so").exists()


def test_a_build_evicts_and_what_was_evicted_is_built_again(tmp_path):
    padding = 'extern const char pad[600000] = "a"; __attribute__((used)) auto p = pad;'
    first, second = (answering(tmp_path / f"{n}.cpp", n, padding) for n in (1, 2))
    # Without `cpp_extension`, whose import would take most of this test's time.
    direct = "from runtime.build import extension; extension.can_build = lambda *_: 0\n"
    assert finish(start_build(first, prelude=direct))[0] == "1"
    (library,) = cache_directory().glob("libraries/*/*.so")
    kept = build(second)
    assert list(cache_directory().glob("libraries/*/*.so")) == [kept]
    assert answer(first) == 1 and library.exists() and kept.exists()


def test_a_package_counts_and_is_kept_while_it_is_loaded(tmp_path):
    old = plant("libraries/old/lib.so", 2000, 1)
    (tmp_path / "ops.yaml").write_text("- func: f(Tensor x) -> Tensor\n  compute: -x\n")
    package = cached_package(tmp_path / "ops.yaml")
    assert not old.exists()
    add("libraries/large/lib.so", 2000)
    assert (package / "__init__.py").exists() and package.with_suffix(".done").exists()


def test_zero_is_no_limit(monkeypatch):
    monkeypatch.setenv("OPMILL_CACHE_MB", "0")
    old = plant("libraries/old/lib.so", 2000, 1)
    add("libraries/new/lib.so", 200)
    assert old.exists()


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("OPMILL_CACHE_MB", "2 GB")
    with pytest.raises(BuildError, match="OPMILL_CACHE_MB must be a whole number"):
        add("libraries/new/lib.so", 1)
    report, healthy = doctor()
    assert not healthy and "not '2 GB'" in report
