"""Checks an entry's formulas, checks and sizes, and makes an op of them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from codegen import limits
from codegen.errors import Location, Mistake, SpecError
from codegen.formula import advice
from codegen.formula.calls import evaluate_call, read_selectors
from codegen.formula.expressions import Evaluator
from codegen.formula.front import conflicts, core_of
from codegen.formula.kinds import deciding
from codegen.formula.loop_axes import with_range_axes
from codegen.formula.op import (
    EMPTY_AXIS,
    Axis,
    Op,
    Requirement,
    Selector,
    Shapes,
    Tie,
)
from codegen.formula.own_shapes import refusal_to_broadcast
from codegen.formula.paths import Explorer, TooManyPaths, Way
from codegen.formula.patterns import (
    named_axes,
    read_shapes,
    result_axes,
    with_axes,
)
from codegen.formula.sizes import read_ties
from codegen.formula.spelling import unknown_names
from codegen.formula.syntax import FormulaError, Source
from codegen.formula.values import Reported, Undecided, UndecidedKind
from codegen.ir import build
from codegen.ir.graph import Node, find
from codegen.ir.nodes import Apply, Cast
from codegen.spec.model import Check, Entry, Star


def check_entry(entry: Entry, trusts_checks: bool = True, narrows: bool = True) -> Op:
    """Raises `SpecError` with every mistake that does not follow from another.

    Unless it `narrows`, the op has no paths for values with a `...` of their own, and
    refuses the calls that would need one.
    """
    checker = _Checker(with_range_axes(core_of(entry)), trusts_checks)
    checker.splits_on_shapes = narrows
    return checker.op()


def misspellings(entry: Entry) -> list[Mistake]:
    """What can be said of the formulas of an entry whose tensors could not be read."""
    checker = _Checker(entry, trusts_checks=False)
    checker.check_spelling(checker.parsed(), axes=None)
    return checker.mistakes


class _Checker(Explorer):

    @property
    def mistakes(self) -> list[Mistake]:
        """One for each place: several paths may stumble there."""
        found: dict[Location, Mistake] = {}
        for key, errors in self.errors.items():
            for error in errors:
                at, name = error.location, self.entry.signature.name
                found.setdefault(at, Mistake(at, error.message, name, key))
        return list(found.values())

    def parsed(self) -> list[tuple[str, Source]]:
        keyed = [("compute", self.compute)] if self.compute else []
        keyed += [("backward", source) for source in self.backward.values()]
        keyed += [("checks", Source(check.condition)) for check in self.entry.checks]
        return [(k, s) for k, s in keyed if self.attempt(k, getattr, s, "statements")]

    def check_spelling(
        self, parsed: Sequence[tuple[str, Source]], axes: Sequence[str] | None
    ) -> None:
        signature = self.entry.signature
        for key, source in parsed:
            variables = [argument.name.value for argument in signature.arguments]
            if key == "backward":
                variables += [result.value for result in signature.results]
                variables += self.gradient_names()
            self.errors[key] += unknown_names(source, variables, axes)

    def op(self) -> Op:
        parsed = self.parsed()
        op = self.attempt("compute", self.checked, [source for _, source in parsed])
        patterns = (declared.pattern or () for declared in self.entry.tensors.values())
        stars = [item for items in patterns for item in items if isinstance(item, Star)]
        axes = [axis.name.value for axis in named_axes(self.entry)]
        axes = [axis for axis in axes if axis.isidentifier()]
        axes += [star.name.value for star in stars]
        self.check_spelling(parsed, list(dict.fromkeys(axes)))
        if op is None or self.mistakes:
            raise SpecError(self.mistakes)
        return op

    def checked(self, sources: Sequence[Source]) -> Op | None:
        """Follows the formula again if some value holds only some arguments' `...`."""
        dims = read_selectors(self.entry, sources)
        try:
            op = self.followed(dims)
        except TooManyPaths:
            self.splits_on_shapes = False
            op = self.followed(dims)
        wanted = list(self.wanted_selectors)
        if op is None or not any(selector.within for selector in wanted):
            return op
        wanted += [each for each in dims if all(each.dim != w.dim for w in wanted)]
        if self.splits_on_shapes and len(wanted) <= limits.SELECTORS:
            with suppress(TooManyPaths):
                return self.followed(wanted)
        refusal = refusal_to_broadcast(op, wanted)
        return replace(op, requirements=(*op.requirements, refusal))

    def followed(self, selectors: Sequence[Selector]) -> Op | None:
        entry, self.paths, self.leaves = self.entry, [], 0
        self.gaps.clear()
        shapes = read_shapes(entry, selectors)
        tied = self.attempt("tensors", read_ties, entry, shapes, self.errors)
        if tied is None:
            return None
        shapes, ties = tied
        requirements: list[Requirement] = []
        for check in entry.checks:
            facts = [requirement.condition for requirement in requirements]
            if found := self.attempt("checks", self.requirement, check, shapes, facts):
                requirements.append(found)
            else:
                self.trusts_checks = False
        facts = [requirement.condition for requirement in requirements]
        decision = self.explore(shapes, Way(tuple(facts)))
        if self.mistakes or self.has_broken_path:
            return None
        types = [result.type for path in self.paths for result in path.results]
        shapes = with_axes(shapes, result_axes(types, shapes))
        if EMPTY_AXIS in shapes.axes:
            ties = (*ties, Tie(EMPTY_AXIS, build.const(0), "0"))
        shapes = with_axes(shapes, [Axis(name, "one") for name in self.gaps])
        ties = (*ties, *(Tie(name, size, name) for name, size in self.gaps.items()))
        wide = "float64" in self.dtypes_named(shapes)
        op = Op(
            entry, shapes, ties, tuple(requirements), decision, (*self.paths,), wide
        )
        return self.attempt("func", self.with_usable_variants, op)

    def dtypes_named(self, shapes: Shapes) -> set[str]:
        results = [result for path in self.paths for result in path.results]
        roots = [result.value for result in results if result.value]
        roots += [node for path in self.paths for node in path.writes.values()]
        types = [*shapes.arguments.values(), *(result.type for result in results)]
        casts = {node.dtype for node in find(Cast, roots)}
        casts.update(
            filter(None, (node.primitive.gives for node in find(Apply, roots)))
        )
        return casts | {type.dtype for type in types}

    def with_usable_variants(self, op: Op) -> Op:
        entry, at = op.entry, op.entry.signature.text.locate()
        for message in conflicts(entry):
            raise FormulaError(at, message)
        if len(op.shapes.axes) > limits.ALL_AXES:
            raise FormulaError(at, f"an op may have at most {limits.ALL_AXES} axes")
        selects = any(result.mask for path in op.paths for result in path.results)
        if entry.inplace_variant and selects:
            raise FormulaError(at, "an `x[mask]` result cannot be written in place")
        for name, argument in op.arguments.items():
            idle = not any(name in path.writes for path in op.paths)
            if argument.written and idle and entry.compute:
                raise FormulaError(
                    argument.name.locate(),
                    f"`{name}` is declared as written, but the formula has no "
                    f"`{name}[...] = value`",
                )
        return op

    def condition(
        self,
        source: Source,
        shapes: Shapes,
        facts: Sequence[Node],
        integer_powers: bool,
    ) -> tuple[Evaluator, Node]:
        scope = self.scope("checks", shapes, Way(tuple(facts)))
        scope.integer_powers, scope.reads_tensors = integer_powers, False
        evaluator = Evaluator(scope, source, evaluate_call)
        try:
            if not evaluator.number(source.expression).uniform:
                raise source.error(None, advice.CHECK_OF_VALUES)
            return evaluator, evaluator.condition(source.expression)
        except (Undecided, UndecidedKind):
            raise source.error(None, "a check must give a bool on every path") from None

    def requirement(
        self, check: Check, shapes: Shapes, facts: Sequence[Node]
    ) -> Requirement:
        source, mark = Source(check.condition), self.mark()
        try:
            evaluator, condition = self.condition(source, shapes, facts, False)
            needs_integers = bool(deciding([condition], evaluator.scope.open_kinds))
        except (FormulaError, Reported):
            needs_integers = True
        if needs_integers:
            self.undo(mark)
            evaluator, condition = self.condition(source, shapes, facts, True)
        if evaluator.decided(condition) is False:
            raise source.error(None, "this can never hold, so every call would fail")
        quoted = f"`{source.quote(source.expression)}`"
        if check.message is None:
            return Requirement(condition, f"expected {quoted}")
        return Requirement(condition, f"{check.message}: expected {quoted}")
