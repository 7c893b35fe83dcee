"""The command line. Each command only calls the steps of the pipeline."""

from __future__ import annotations

import argparse
import contextlib
import keyword
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from codegen.bench import allocator
from codegen.bench.model import MODES, PEER_KINDS, BenchError, Settings
from codegen.emit.formatting import FormatError
from codegen.emit.package import package_files
from codegen.emit.tree import MANIFEST, TreeError, stale_files, write_tree
from codegen.errors import SpecError, suggestion
from codegen.example_arguments import ArgumentsError
from codegen.loading import cached_package, import_package
from codegen.pipeline import plan_file
from codegen.plan.describe import counted, explain, explain_passes
from codegen.plan.model import Plan
from codegen.slips import find_slips
from codegen.spec import read_file
from codegen.tracing import TraceError
from codegen.tracing.command import trace_command
from codegen.wheel.naming import WheelError
from runtime import build
from runtime.build.systems import require_linux
from runtime.dtypes import FLOATS

DEFAULT_FILE = Path("ops.yaml")
_NEEDED_MODULES = ("codegen", "runtime", "torch")


class CommandError(Exception):
    """A command cannot do what was asked. The message says why."""


def _plans(file: Path) -> tuple[Plan, ...]:
    plans = plan_file(read_file(file))
    for slip in find_slips(plans):
        print(slip, file=sys.stderr)
    return plans


def _out(options: argparse.Namespace) -> Path:
    """Each file has a folder of its own, so that one never replaces another's package."""
    file: Path = options.file
    stem = "".join(c if c.isalnum() else "_" for c in file.stem)
    name = "generated" if stem == DEFAULT_FILE.stem else f"generated_{stem}"
    return options.out or file.parent / name


def _generate(options: argparse.Namespace) -> int:
    out, plans = _out(options), _plans(options.file)
    name = out.resolve().name
    if name in _NEEDED_MODULES:
        raise CommandError(
            f"a package called `{name}` would clash with the module of that name; "
            "choose another folder with --out"
        )
    changed = write_tree(out, package_files(plans, out))
    print(
        f"{out}: {counted(len(plans), 'op')}, {counted(len(changed), 'file')} changed"
    )
    if not name.isidentifier() or keyword.iskeyword(name):
        print(
            f"opmill: `import` cannot spell `{name}`; use importlib.import_module, "
            "or choose another folder with --out",
            file=sys.stderr,
        )
    return 0


def _build(options: argparse.Namespace) -> int:
    from codegen.ahead import build_ahead

    require_linux()
    _generate(options)
    build_ahead(import_package(_out(options)))
    print(f"{_out(options)}: built")
    return 0


def _check(options: argparse.Namespace) -> int:
    out, plans = _out(options), _plans(options.file)
    command = shlex.join(["generate", str(options.file), "--out", str(out)])
    if not any((out / name).exists() for name in (MANIFEST, "__init__.py")):
        if options.out:
            raise CommandError(
                f"{out} is stale: it holds no package; run `opmill {command}`"
            )
    elif stale := stale_files(out, package_files(plans, out)):
        listed = "".join(f"\n  {name}" for name in stale[:20])
        more = f"\n  and {len(stale) - 20} more" if len(stale) > 20 else ""
        raise CommandError(f"{out} is stale; run `opmill {command}`{listed}{more}")
    print(f"{options.file}: {counted(len(plans), 'op')}, no mistakes")
    return 0


def _test(options: argparse.Namespace) -> int:
    if find_spec("pytest") is None:
        raise CommandError("the generated tests need pytest: pip install pytest")
    if options.out:
        _generate(options)
    package = options.out or cached_package(options.file)
    import_package(package)
    pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
    if not options.out:
        # Pytest would print the cache as its root, and name each test from there.
        pytest += ["--rootdir", os.curdir, "--confcutdir", str(package)]
    return subprocess.run([*pytest, str(package / "tests"), *options.rest]).returncode


def _explain(options: argparse.Namespace) -> int:
    describe = explain_passes if options.passes else explain
    if options.op.endswith((".yaml", ".yml")):
        print("\n\n\n".join(map(describe, _plans(Path(options.op)))))
        return 0
    print(describe(_chosen_plan(options)))
    return 0


def _chosen_plan(options: argparse.Namespace) -> Plan:
    plans = {plan.op.name: plan for plan in _plans(options.file)}
    name = options.op.rpartition("::")[2].replace(".", "_")
    if name not in plans:
        hint = suggestion(name, plans) or f"; it has {', '.join(plans)}"
        raise CommandError(f"{options.file} has no op `{options.op}`{hint}")
    return plans[name]


def _run(options: argparse.Namespace) -> int:
    from codegen.run.report import run

    plan = _chosen_plan(options)
    if not plan.op.entry.compute:
        raise CommandError(f"{plan.op.name} has no `compute` formula to run")
    text, has_finished = run(plan, options.args)
    print(text)
    return 0 if has_finished else 1


def _trace(options: argparse.Namespace) -> int:
    print(trace_command(options.target, options.args), end="")
    return 0


def _bench(options: argparse.Namespace) -> int:
    if options.allocator == "same" and options.device == "cpu":
        status = allocator.rerun_if_unshared(options.arguments)
        if status is not None:
            return status
    from codegen.bench.run import bench

    settings = Settings(
        ops=options.op,
        dtypes=options.dtype,
        device=options.device,
        modes=options.mode,
        sizes=options.size,
        peers=options.peers,
        seconds=options.seconds,
    )
    out = options.out or Path("bench_results")
    return 0 if bench(options.file, options.cases, out, settings) else 1


def _names(*known: str) -> Callable[[str], tuple[str, ...]]:
    """Reads `a,b`. With no `known` names, any will do."""

    def names(text: str) -> tuple[str, ...]:
        found = tuple(dict.fromkeys(name.strip() for name in text.split(",")))
        if wrong := [name for name in found if known and name not in known]:
            raise argparse.ArgumentTypeError(
                f"`{wrong[0]}` is not one of {', '.join(known)}"
            )
        return found

    return names


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 3600:
            return float(text)
    raise argparse.ArgumentTypeError(f"`{text}` is not a number from 0 to 3600")


def _add_list_option(
    command: argparse.ArgumentParser,
    flag: str,
    known: Sequence[str],
    default: Sequence[str],
    what: str,
) -> None:
    about = f"{what} (default: {','.join(default) or 'all'})"
    names = _names(*known)
    command.add_argument(flag, type=names, default=default, metavar="A,B", help=about)


def add_case_options(command: argparse.ArgumentParser, modes: str) -> None:
    """Those that choose a benchmark's cases. `modes` is the help of `--mode`."""
    about = "shapes and peers of your own"
    command.add_argument("--cases", type=Path, metavar="FILE", help=about)
    option = partial(_add_list_option, command)
    option("--op", (), (), "the ops to time")
    option("--size", (), (), "cache, memory, or the sizes of --cases")
    option("--dtype", FLOATS, ("float32", "bfloat16"), "the dtypes")
    option("--mode", MODES, MODES, modes)


def _add_bench_options(command: argparse.ArgumentParser) -> None:
    add_case_options(command, "backward includes the forward")
    about = "whom to compare with, or none"
    _add_list_option(command, "--peers", (*PEER_KINDS, "none"), PEER_KINDS, about)
    option = command.add_argument
    option("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    about = "on the CPU: one allocator for all contenders (default), or each its own"
    option("--allocator", choices=("same", "own"), default="same", help=about)
    about = "timing for each contender of each case (default: 0.3)"
    option("--seconds", type=_seconds, default=0.3, help=about)


def _wheel(options: argparse.Namespace) -> int:
    from codegen.wheel.make import make_wheel

    out = options.out or Path("dist")
    print(make_wheel(options.file, out, options.name, options.version, options.layout))
    return 0


def _doctor(options: argparse.Namespace) -> int:
    report, healthy = build.doctor()
    print(report)
    return 0 if healthy else 1


def _clean(options: argparse.Namespace) -> int:
    print(build.clean())
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opmill",
        description="Turns an ops file into PyTorch ops. With no command, it builds "
        f"{DEFAULT_FILE} into generated/.",
    )
    parser.set_defaults(run=_build, file=DEFAULT_FILE, out=None)
    commands = parser.add_subparsers(metavar="COMMAND")

    def add(
        name: str,
        run: Callable[[argparse.Namespace], int],
        summary: str,
        file: bool = True,
        out: str | None = None,
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        if file:
            command.add_argument(
                "file", nargs="?", type=Path, default=DEFAULT_FILE, metavar="FILE",
                help=f"the ops file (default: {DEFAULT_FILE})",
            )  # fmt: skip
        if out:
            command.add_argument("--out", type=Path, metavar="DIR", help=out)
        return command

    package = (
        "the package's folder (default: generated, or generated_<name> for <name>.yaml)"
    )
    add("build", _build, "generate a package and compile it", out=package)
    add("generate", _generate, "generate a package without compiling it", out=package)
    add(
        "check",
        _check,
        "fail on a mistake in the file, or a stale package",
        out=package,
    )
    add(
        "test",
        _test,
        "run the generated tests; options after FILE go to pytest",
        out="generate and test this package (default: one in the cache)",
    )
    summary = "time each op beside torch's own, the eager formula and torch.compile"
    results = "the folder for the JSON and the chart (default: bench_results)"
    _add_bench_options(add("bench", _bench, summary, out=results))
    summary = "pack the ops into a wheel that needs torch alone"
    wheel = add("wheel", _wheel, summary, out="the wheel's folder (default: dist)")
    wheel.add_argument("--name", help="the package's name (default: the namespace)")
    wheel.add_argument("--version", default="0.1.0", help="(default: 0.1.0)")
    about = "a wheel (default), or a folder for Hugging Face's `kernels` package"
    layouts = ("wheel", "kernels")
    wheel.add_argument("--layout", choices=layouts, default="wheel", help=about)
    summary = "evaluate an op's formula with no compiler, and show each line's values"
    run = add("run", _run, summary)
    run.add_argument("op", metavar="OP", help="the op")
    about = 'the arguments, with torch\'s names, as "randn(8, 768), eps=1e-5"'
    run.add_argument("--args", default="", metavar="TEXT", help=about)
    trace = add("trace", _trace, "print the entry of a torch function", file=False)
    target = "module:function, file.py:function, or a module as torch.nn:LayerNorm(768)"
    trace.add_argument("target", metavar="TARGET", help=target)
    trace.add_argument("--args", default="", metavar="TEXT", help=about)
    summary = "show an op's stages, their schedules, and its saved tensors"
    plan = add("explain", _explain, summary)
    plan.add_argument("op", metavar="OP", help="the op; with FILE alone, every op")
    plan.add_argument(
        "--passes", action="store_true", help="first list the graph after each pass"
    )
    add(
        "doctor", _doctor, "say which tools were found, and what is missing", file=False
    )
    add("clean", _clean, "empty the build cache", file=False)
    return parser


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    arguments = list(arguments)
    rest: list[str] = []
    if arguments[:1] == ["test"]:
        own = ("--out", "-h", "--help")
        flags = (
            n for n, a in enumerate(arguments) if a[:1] == "-" and not a.startswith(own)
        )
        first = next(flags, len(arguments))
        arguments, rest = arguments[:first], [a for a in arguments[first:] if a != "--"]
    options = parser.parse_args(arguments)
    options.rest, options.arguments = rest, arguments
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(sys.argv[1:] if arguments is None else arguments)
    try:
        # macOS can do all that builds nothing, but Windows lacks the file locks.
        if platform.system() == "Windows":
            require_linux()
        return int(options.run(options))
    except BrokenPipeError:
        # The reader has left, as `head` does. Python must not flush to it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except SpecError as error:
        print(error, file=sys.stderr)
    except (
        CommandError,
        ArgumentsError,
        BenchError,
        TraceError,
        WheelError,
        build.BuildError,
        TreeError,
        FormatError,
        OSError,
    ) as error:
        print(f"opmill: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1
