"""The C++ types of a CPU kernel's values: scalars, and vectors of 32- or 64-bit lanes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from codegen.emit.cpp_body import ATOM, SCALARS, TYPES, Body, literal, uniform_name
from codegen.emit.cpp_text import number_literal
from codegen.ir.graph import Node
from codegen.ir.kernel_nodes import Uniform
from codegen.ir.nodes import Apply, Bits, Cast, Check, Const, Convert, Where
from codegen.passes.small_integers import SmallIntegers
from codegen.plan.model import Stage


def uniform_source(stage: Stage, node: Uniform) -> str:
    source = f"launch.uniforms[{node.number}]"
    if isinstance(stage.uniforms[node.number], Bits):
        return f"from_bits<Real>({source})"
    if node.kind == "float":
        return f"Real({source}.real)"
    return source + (".integer != 0" if node.kind == "bool" else ".integer")


class CpuBody(Body):
    """Converts each operand to the type that its node computes in."""

    def __init__(
        self,
        stage: Stage,
        integers: SmallIntegers,
        names: Mapping[Node, str],
        taken: Iterable[str],
    ) -> None:
        super().__init__(names, taken)
        self.stage, self.integers = stage, integers

    def is_vector(self, node: Node) -> bool:
        return True

    def uniform(self, node: Uniform, type: str) -> str:
        """A variable that holds it as this type."""
        raise NotImplementedError

    def name_of(self, node: Uniform) -> str:
        return uniform_name(self.stage.uniforms[node.number], self.stage.names)

    def type_of(self, node: Node) -> str:
        if not self.is_vector(node):
            return SCALARS[node.kind]
        return "Small" if node in self.integers.small else TYPES[node.kind]

    def scalar(self, node: Node) -> str:
        if isinstance(node, Const):
            return number_literal(node.value)
        assert isinstance(node, Uniform)
        return self.uniform(node, "bool" if node.kind == "bool" else "int64_t")

    def own_function(self, node: Apply) -> str | None:
        by_scalar = node.key == "pow" and isinstance(node.args[1], Uniform)
        is_float = node.kind == "float" and self.is_vector(node)
        return "math::pow_of_scalar" if by_scalar and is_float else None

    def as_type(self, node: Node, type: str) -> tuple[str, int]:
        if isinstance(node, Const):
            text = literal(node) if type == "Int" else number_literal(node.value)
            return f"{type}({text})", ATOM
        if isinstance(node, Uniform):
            return self.uniform(node, type), ATOM
        text, precedence = self._done[node]
        if type == self.type_of(node):
            return text, precedence
        return f"{type}({text})", ATOM

    def _operand(self, node: Node, arg: Node) -> tuple[str, int]:
        if not isinstance(node, Apply | Where | Convert | Cast | Check):
            return self._done[arg]
        if isinstance(node, Cast) and arg is not node.args[0]:
            return self._done[arg]
        if not self.is_vector(node):
            return self.as_type(arg, SCALARS[arg.kind])
        is_small = arg.kind == "int" and node in self.integers.narrow
        # Those that give another kind take lanes of either width.
        if isinstance(node, Apply) and node.primitive.gives:
            is_small = arg in self.integers.small
        return self.as_type(arg, "Small" if is_small else TYPES[arg.kind])

    def _spell(self, node: Node) -> tuple[str, int]:
        if isinstance(node, Const):
            return self.as_type(node, self.type_of(node))
        if node in self.integers.small and isinstance(node, Convert):
            flag, _ = self._operand(node, node.args[0])
            return f"math::where({flag}, Small(1), Small(0))", ATOM
        text, precedence = super()._spell(node)
        if isinstance(node, Apply) and node.primitive.gives and node.kind == "int":
            return f"{self.type_of(node)}({text})", ATOM
        if node in self.integers.small and isinstance(node, Cast):
            text = text.replace(
                "math::truncate_to(",
                "math::truncate_as<Small>(",
                node.args[0].kind == "float",
            )
        return text, precedence
