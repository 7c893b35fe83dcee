"""Each rewrite of preprocessed CUDA, before and after."""

import pytest

from runtime.emulator.translation import translate


def rewritten(text, flags=""):
    marker = f'# 1 "k.cu"{flags}\n'
    found = translate(marker + text, lambda file: True).text.removeprefix(marker)
    assert found.count("\n") == text.count("\n")
    return " ".join(found.replace("::opmill::emulator::", "").split())


@pytest.mark.parametrize(
    "before, after",
    [
        ("k<T, 2><<<g, b>>>(x, f(y));", "k<T, 2>(x, f(y)), launch_staged(g, b);"),
        (
            "k << <n >> 1,\n size<int>>>>\n(x);",
            "k (x), launch_staged(n >> 1, size<int>) ;",
        ),
        (
            "void __opmill_bounds__(N, 2) __opmill_global__ k(int a = 1) {\n if (a) { return; } }",
            "void k(int a = 1) { stage(__func__, max_threads(N, 2), [=]() mutable { if (a) { return; } });}",
        ),
        ("__opmill_global__ void k(int);", "void k(int);"),
        (
            "void f() { extern volatile __opmill_shared__ alignas(16) T a[], b[][4]; }",
            "void f() { volatile T (&a)[] = DynamicShared(), (&b)[][4] = DynamicShared(); }",
        ),
        (
            "static __opmill_shared__ float\n a[2];",
            "static __attribute__((used, aligned(kSharedSpacing))) float a[2] ;",
        ),
        (
            "static inline __opmill_device__ __opmill_inline__ int f();",
            "static inline int f();",
        ),
        ("__opmill_device__ T& operator=(T);", "T& operator=(T);"),
        ('__opmill_unused__ { m.def(\n"}"); } int a;', "int a;"),
        (
            "x.is_cuda() && t == at::kCUDA && !x.is_cpu()",
            "x.is_cpu() && t == at::kCPU && !x.is_meta()",
        ),
    ],
)
def test_cuda_becomes_cpp_on_the_same_lines(before, after):
    assert rewritten(before) == after


@pytest.mark.parametrize(
    "text",
    [
        'puts("k<<<1, 1>>>(x.is_cuda()) __opmill_global__");',
        "friend S& operator<<<T>(S&, A<B<C<T>>>(x));",
        'asm volatile("" ::: "memory");',
        "bool is_cuda = x.is_cuda_like;",
    ],
)
def test_what_only_looks_like_cuda_stays(text):
    assert rewritten(text) == text


def test_torchs_own_device_checks_stay():
    assert rewritten("x.is_cuda()", flags=" 1 3") == "x.is_cuda()"
