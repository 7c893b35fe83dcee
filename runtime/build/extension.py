"""Compiles and links a library with `torch.utils.cpp_extension.load`.

Each call has a new folder and a new name, so it meets neither a lock that a killed build left
nor an earlier version of itself. cpp_extension hands paths to ninja and a shell without quotes,
so it is given only plain ones: links and scripts stand in for the others.
"""

import os
import re
import shlex
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from runtime.build import torch_config
from runtime.build.errors import BuildError
from runtime.build.recipes import Library, Recipe, Tools, link_flags


def can_build(library: Library, recipes: Sequence[Recipe]) -> bool:
    import torch

    # It has one set of flags for each compiler, and links for this machine.
    sets = {(r.unit.by_nvcc, *r.flags, *r.unit.flags) for r in recipes}
    if library.direct or library.isa or len(sets) > len({s[0] for s in sets}):
        return False
    return torch.version.cuda is not None or not library.with_cuda


def build(library: Library, recipes: Sequence[Recipe], out: Path) -> tuple[Path, str]:
    """Returns the library, which lies in `out`, and the compilers' messages."""
    from torch.utils import cpp_extension

    tools = recipes[0].tools
    with _plain_folder(out) as folder, _adapted(tools, library.with_cuda):
        links = _Links(folder)
        flags = {
            recipe.unit.by_nvcc: _compile_flags(recipe, links) for recipe in recipes
        }
        if library.with_cuda and True not in flags:
            # Even with nothing for nvcc it wants architectures, and fails without a GPU.
            flags[True] = torch_config.architecture_flags()
        sources = _sources(recipes, links)
        failure = None
        try:
            product = cpp_extension.load(
                f"opmill_{os.urandom(8).hex()}",
                sources,
                extra_cflags=flags.get(False),
                extra_cuda_cflags=flags.get(True),
                extra_ldflags=_link_flags(library, tools, folder),
                build_directory=str(folder),
                with_cuda=library.with_cuda,
                is_python_module=False,
                # With `-shared`, this gives a library that is not loaded yet.
                is_standalone=True,
            )
        except RuntimeError as error:
            failure = error
        logs = sorted(folder.glob("*.log"))
        messages = "".join(log.read_text("utf-8", "replace") for log in logs)
        messages = links.restore(messages)
        if failure:
            doing = "linking" if folder / "link.log" in logs else "compiling"
            reason = messages.rstrip() or failure
            raise BuildError(f"{doing} {library.name} failed:\n{reason}")
        return Path(shutil.move(product, out / "library.so")), messages


def ninja_directory() -> str | None:
    """The folder of ninja: on PATH, or in the wheel, as an unactivated venv needs."""
    found = shutil.which("ninja")
    if found is None:
        try:
            import ninja
        except ImportError:
            return None
        found = shutil.which("ninja", path=ninja.BIN_DIR)
    return os.path.dirname(found) if found else None


def _is_plain(path: object) -> bool:
    return re.fullmatch(r"[\w./+-]+", str(path), re.ASCII) is not None


def _quoted(words: Sequence[str]) -> list[str]:
    return [shlex.quote(word).replace("$", "$$") for word in words]


@contextmanager
def _plain_folder(*choices: Path) -> Iterator[Path]:
    parent = next(filter(_is_plain, [*choices, tempfile.gettempdir(), "/tmp"]))
    with tempfile.TemporaryDirectory(
        prefix="opmill-", dir=str(parent), ignore_cleanup_errors=True
    ) as folder:
        yield Path(folder)


class _Links:
    """Plain names for folders."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._links: dict[str, str] = {}

    def plain(self, target: str) -> str:
        if not _is_plain(target) and target not in self._links:
            self._links[target] = f"{self.folder}/{len(self._links)}.link"
            os.symlink(target, self._links[target])
        return self._links.get(target, target)

    def restore(self, text: str) -> str:
        for target, link in self._links.items():
            text = text.replace(link, target)
        return text


def _sources(recipes: Sequence[Recipe], links: _Links) -> list[str]:
    """An object is named after its source, and the suffix picks the compiler."""
    sources: list[Path] = []
    for n, recipe in enumerate(recipes):
        own = Path(os.path.abspath(recipe.unit.source))
        source = Path(links.plain(str(own.parent)), own.name)
        suffix = ".cu" if recipe.unit.by_nvcc else ".cpp"
        is_taken = source.stem in (other.stem for other in sources)
        is_alone = not (recipe.unit.prologue or recipe.unit.epilogue)
        if is_taken or source.suffix != suffix or not (is_alone and _is_plain(source)):
            wrapper = recipe.unit.wrapper(source)
            source = links.folder / f"opmill-unit-{n}{suffix}"
            source.write_bytes(wrapper)
        sources.append(source)
    return list(map(str, sources))


def _compile_flags(recipe: Recipe, links: _Links) -> list[str]:
    words = [f"-I{links.plain(folder)}" for folder in recipe.unit.split_flags()[0]]
    for folder in recipe.system_folders():
        words += ["-isystem", links.plain(folder)]
    # cpp_extension drops the messages of a build that succeeds.
    return [*_quoted(words + recipe.arguments()), "2>>compile.log"]


def _link_flags(library: Library, tools: Tools, folder: Path) -> list[str]:
    # cpp_extension always names these. An empty archive is found first, and costs no time.
    # The real cudart is among our flags, since the wheels have none by its plain name.
    unwanted = ["cudart"]
    words = ["-L.", *link_flags(library, tools)]
    if library.with_torch:
        words += torch_config.openmp_link_flags(tools.host)
    else:
        unwanted += ["c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda"]
    for name in unwanted:
        (folder / f"lib{name}.a").write_bytes(b"!<arch>\n")
    return [*_quoted(words), "2>>link.log"]


_lock = threading.Lock()
_builds: list[object] = []
_changes = ExitStack()


@contextmanager
def _adapted(tools: Tools, with_cuda: bool) -> Iterator[None]:
    """cpp_extension finds its tools through globals. The last build to end restores them."""
    try:
        with _lock:
            _builds.append(tools)
            _adapt(tools, with_cuda)
        yield
    finally:
        with _lock:
            _builds.remove(tools)
            if not _builds:
                _changes.close()


def _adapt(tools: Tools, with_cuda: bool) -> None:
    from unittest.mock import patch

    from torch.utils import cpp_extension

    def replace(name: str, value: object) -> None:
        _changes.enter_context(patch.object(cpp_extension, name, value))

    def export(name: str, value: str) -> None:
        old = os.environ.get(name)
        if old is None:
            _changes.callback(os.environ.pop, name, None)
        else:
            _changes.callback(os.environ.update, {name: old})
        os.environ[name] = value

    def link(folder: str) -> str:
        return _Links(_changes.enter_context(_plain_folder())).plain(folder)

    def program(name: str, command: Sequence[str]) -> str:
        if len(command) == 1 and _is_plain(command[0]):
            return command[0]
        path = _changes.enter_context(_plain_folder()) / name
        path.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
        path.chmod(0o700)
        return str(path)

    if not shutil.which("ninja"):
        if (ninja := ninja_directory()) is None:
            raise BuildError("ninja was not found. Run `pip install ninja`.")
        export("PATH", os.environ.get("PATH", os.defpath) + os.pathsep + ninja)
    compiler = program("g++", tools.host.command)
    if shutil.which(cpp_extension.get_cxx_compiler()) != compiler:
        replace("get_cxx_compiler", lambda: compiler)
    for name in ("TORCH_LIB_PATH", "_TORCH_PATH"):
        if not _is_plain(path := getattr(cpp_extension, name)):
            replace(name, link(path))
    if with_cuda:
        export("PYTORCH_NVCC", program("nvcc", tools.nvcc.command))
        replace("CUDA_HOME", link(tools.nvcc.home))
