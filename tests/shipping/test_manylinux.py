"""The platform tag, on small libraries. test_ops_wheel.py has it on a real wheel."""

import platform
from functools import partial

import pytest
from shipping_support import run

from codegen.wheel import manylinux
from codegen.wheel.archive import write_wheel

PLAIN = f"linux_{platform.machine()}"


@pytest.fixture
def tag_of_library_that_needs(tmp_path):
    def tag(needed):
        (tmp_path / "a.c").write_text(
            'int puts(const char*); int f() { return puts(""); }'
        )
        shared = ["cc", "-shared", "-fPIC", "a.c", "-Wl,--no-as-needed"]
        run([*shared, "-o", needed], cwd=tmp_path)
        run([*shared, "-L.", f"-l:{needed}", "-o", "own.so"], cwd=tmp_path)
        files = {"own.so": (tmp_path / "own.so").read_bytes()}
        return manylinux.platform_tag(partial(write_wheel, "a", "1", "2.13.0", files))

    return tag


@pytest.mark.parametrize("needed", ["libtorch_cuda.so", "libcudart.so.13"])
def test_what_torch_has_loaded_does_not_count(tag_of_library_that_needs, needed):
    tag, why_not = tag_of_library_that_needs(needed)
    assert tag.startswith("manylinux_2_") and why_not is None


def test_any_other_library_costs_the_tag(tag_of_library_that_needs):
    tag, why_not = tag_of_library_that_needs("libmine.so")
    assert tag == PLAIN and "it needs libmine.so" in why_not


def test_a_tag_that_pip_would_refuse_here_is_not_given(
    tag_of_library_that_needs, monkeypatch
):
    monkeypatch.setattr(manylinux, "platform_tags", lambda: [PLAIN])
    tag, why_not = tag_of_library_that_needs("libc10.so")
    assert tag == PLAIN and "newer" in why_not
