"""Emits what `runtime/by_hand.py` needs to know of the hand-written sources."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

from codegen.emit.cpp_text import op_namespace
from codegen.emit.cpp_types import parameters, result_type
from codegen.emit.tree import BANNER
from codegen.formula.op import Op
from codegen.spec.model import BuildOptions
from runtime.by_hand import MANIFEST


def by_hand_files(ops: Sequence[Op], directory: Path | None) -> dict[str, str]:
    """Paths start at `directory`, or are absolute without one."""

    def named(path: Path) -> str:
        return os.path.relpath(path, directory.resolve()) if directory else str(path)

    options: dict[Path, BuildOptions] = {}
    for entry in (op.entry for op in ops):
        for path in entry.sources:
            if entry.build != BuildOptions() or path not in options:
                options[path] = entry.build
    if not options:
        return {}
    sources = [
        {
            "path": named(path),
            "include_dirs": [*map(named, own.include_dirs)],
            "flags": own.nvcc_flags if path.suffix == ".cu" else own.cxx_flags,
        }
        for path, own in options.items()
    ]
    functions = [
        {
            "op": op.name,
            "namespace": op_namespace(op),
            "torch_name": op.entry.signature.name,
            "device": device,
            "name": name,
            "sources": [*map(list(options).index, op.entry.sources)],
            "parameters": [
                each.concrete_type for each in parameters(op.entry.signature)
            ],
            "returns": result_type(op.entry.signature),
            "arguments": list(op.arguments),
            "written": [name for name, each in op.arguments.items() if each.written],
            "results": op.result_names,
        }
        for op in ops
        for device, name in op.entry.dispatch.items()
    ]
    text = json.dumps({"sources": sources, "functions": functions}, indent=2)
    return {f"csrc/{MANIFEST}": f'{{ "note": "{BANNER}. Do not edit.",{text[1:]}\n'}
