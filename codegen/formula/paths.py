"""Follows an entry's formulas once for each path through them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from codegen import limits
from codegen.formula import assignments, logic, open_dtypes, segments, statements
from codegen.formula.calls import evaluate_call
from codegen.formula.expressions import Evaluator
from codegen.formula.kinds import Choice, deciding
from codegen.formula.op import (
    Decision,
    Path,
    Requirement,
    Result,
    Selector,
    Shapes,
    gradient_name,
)
from codegen.formula.patterns import (
    describe_axes,
    result_axes,
    with_axes,
)
from codegen.formula.results import declared_results, read_results
from codegen.formula.scope import Scope, without_units
from codegen.formula.syntax import FormulaError, Source
from codegen.formula.values import Broken, Maybe, Reported, Undecided, UndecidedKind
from codegen.ir import build
from codegen.ir.folds import SUM
from codegen.ir.graph import Node
from codegen.ops.reduce import reduced
from codegen.spec.model import Entry

T = TypeVar("T")


class TooManyPaths(FormulaError):
    pass


class Way(NamedTuple):
    """What is decided on the way to a path."""

    facts: tuple[Node, ...]
    integers: tuple[tuple[Node, bool], ...] = ()
    requirements: tuple[Requirement, ...] = ()

    def given(self, choice: Choice, holds: bool) -> Way:
        fact = choice.condition if holds else build.negate(choice.condition)
        kind = [(choice.condition, holds)] if choice.refusal else []
        return self._replace(
            facts=(*self.facts, fact), integers=(*self.integers, *kind)
        )


class _Mark(NamedTuple):
    """How far the explorer had come."""

    errors: Mapping[str, int]
    paths: int
    has_broken_path: bool


class Explorer:
    """Collects `paths`, and the `errors` under each key of the entry."""

    def __init__(self, entry: Entry, trusts_checks: bool) -> None:
        self.entry, self.trusts_checks = entry, trusts_checks
        self.errors: dict[str, list[FormulaError]] = defaultdict(list)
        self.compute = Source(entry.compute) if entry.compute else None
        self.backward = {name: Source(text) for name, text in entry.backward.items()}
        self.paths: list[Path] = []
        self.leaves = 0
        self.has_broken_path = False
        self.wanted_selectors: dict[Selector, None] = {}
        self.splits_on_shapes = True
        self.gaps: dict[str, Node] = {}

    def attempt(self, key: str, step: Callable[..., T], *args: object) -> T | None:
        try:
            return step(*args)
        except FormulaError as error:
            self.errors[key].append(error)
        except Reported:
            pass
        return None

    def scope(self, key: str, shapes: Shapes, way: Way) -> Scope:
        scope = Scope(self.entry, shapes, way.facts, dict(way.integers))
        scope.wanted_selectors, scope.gaps = self.wanted_selectors, self.gaps
        scope.splits_on_shapes = self.splits_on_shapes
        scope.errors, scope.lacks_facts = self.errors[key], not self.trusts_checks
        return scope

    def gradient_names(self) -> list[str]:
        results = self.entry.signature.results
        return ["grad"] if len(results) == 1 else [f"grad_{r.value}" for r in results]

    def mark(self) -> _Mark:
        counts = {key: len(errors) for key, errors in self.errors.items()}
        return _Mark(counts, len(self.paths), self.has_broken_path)

    def failed_since(self, mark: _Mark) -> bool:
        grown = (len(e) > mark.errors.get(key, 0) for key, e in self.errors.items())
        return any(grown) or self.has_broken_path > mark.has_broken_path

    def undo(self, mark: _Mark) -> None:
        for key, errors in self.errors.items():
            del errors[mark.errors.get(key, 0) :]
        del self.paths[mark.paths :]
        self.has_broken_path = mark.has_broken_path

    def explore(self, shapes: Shapes, way: Way) -> Decision | int:
        self.leaves += 1
        if self.leaves >= 2 * limits.PATHS:
            raise TooManyPaths(
                (self.entry.compute or self.entry.signature.text).locate(),
                f"the `if`s that return, write or reduce pass the limit of "
                f"{limits.PATHS} paths; split the op",
            )
        try:
            path = self.follow(shapes, way)
        except UndecidedKind as undecided:
            choice = undecided.choice
        except Undecided as undecided:
            choice = Choice(undecided.condition)
        else:
            if path is None:
                self.has_broken_path = True
                return 0
            if path not in self.paths:
                self.paths.append(path)
            return self.paths.index(path)
        return self.explore_both(shapes, way, choice)

    def explore_both(self, shapes: Shapes, way: Way, choice: Choice) -> Decision | int:
        (condition, refusal), mark = choice, self.mark()
        then = self.explore(shapes, way.given(choice, True))
        if refusal and (self.failed_since(mark) or logic.certain(way.facts, condition)):
            return then
        otherwise = self.explore(shapes, way.given(choice, False))
        if refusal and self.failed_since(mark):
            # The formula takes only an integer there, so other calls are refused.
            self.undo(mark)
            required = (*way.requirements, Requirement(condition, refusal))
            way = way.given(choice, True)._replace(requirements=required)
            return self.explore(shapes, way)
        return then if then == otherwise else Decision(condition, then, otherwise)

    def results(self, scope: Scope) -> tuple[Result, ...]:
        if self.compute is None:
            return declared_results(self.entry, scope.shapes)
        evaluator = Evaluator(scope, self.compute, evaluate_call)
        results = read_results(evaluator, self.entry, statements.run(evaluator))
        return segments.finished(scope, results)

    def follow(self, shapes: Shapes, way: Way) -> Path | None:
        classes = open_dtypes.settled(self.entry, shapes, way.facts)
        shapes = shapes.settled(classes)
        scope, mark = self.scope("compute", shapes, way), self.mark()
        scope.may_draw, scope.settled = True, classes
        results = self.attempt("compute", self.results, scope)
        backward = {}
        for name in self.backward:
            if name in classes and not shapes.differentiable(classes[name]):
                continue
            inner = self.backward_scope(name, shapes, way, results)
            inner.settled = classes
            if gradient := self.attempt("backward", self.gradient, name, inner):
                backward[name] = gradient
                scope.names = inner.names | scope.names
            scope.open_kinds |= inner.open_kinds
        if self.failed_since(mark):
            # The mistake may be a float where the formula needs an integer.
            for choice in reversed(scope.open_kinds.values()):
                if choice.refusal:
                    self.undo(mark)
                    raise UndecidedKind(choice)
        if results is None:
            return None
        roots = [node for r in results for node in (r.value, r.mask) if node]
        roots += [*scope.writes.values(), *backward.values()]
        if undecided := deciding(roots, scope.open_kinds):
            raise UndecidedKind(undecided)
        return Path(
            (*way.requirements, *scope.requirements),
            results,
            scope.writes,
            backward,
            scope.names,
            scope.narrowed,
            scope.places,
            classes,
            lambda: assignments.finished(scope),
        )

    def backward_scope(
        self, name: str, shapes: Shapes, way: Way, results: Sequence[Result] | None
    ) -> Scope:
        types = [result.type for result in results or ()]
        shapes = with_axes(shapes, result_axes(types, shapes))
        scope = self.scope("backward", shapes, way)
        scope.computes_on_any = True
        scope.arguments = {
            key: replace(value, written=False) for key, value in scope.arguments.items()
        }
        if isinstance(argument := scope.variables[name], Maybe):
            scope.facts.append(argument.given)
        texts, grads = self.entry.signature.results, self.gradient_names()
        if results is None:
            unknown = [*(text.value for text in texts), *grads]
            scope.variables.update(dict.fromkeys(unknown, Broken()))
            return scope
        for text, grad, result in zip(texts, grads, results, strict=True):
            kind, axes = shapes.kind(result.type.dtype), result.type.axes
            tensors = {text.value: text.value}
            if shapes.differentiable(result.type.dtype):
                tensors[grad] = gradient_name(text.value)
            for variable, tensor in tensors.items():
                node = build.tensor(tensor, kind, axes)
                scope.variables[variable] = without_units(node)
                if result.extent is not None:
                    scope.extents.declare(node, result.extent)
        return scope

    def gradient(self, name: str, scope: Scope) -> Node:
        source, shapes = self.backward[name], scope.shapes
        type = shapes.arguments[name]
        if not shapes.differentiable(type.dtype):
            raise source.error(None, f"`{name}` is {type.dtype}, so it has no gradient")
        evaluator = Evaluator(scope, source, evaluate_call)
        returned = statements.run(evaluator)
        if returned is None:
            raise source.error(source.statements[-1], statements.NO_RETURN)
        node = segments.fitted(scope, evaluator.node(*returned), type.axes)
        if not node.axes <= type.axes:
            raise source.error(
                returned.at,
                f"this has the axes {describe_axes(node.axes, shapes)}, but `{name}` has "
                f"{describe_axes(type.axes, shapes)}; sum over the others",
            )
        node = segments.zero_outside(scope, build.convert(node, "float"), type.axes)
        (node,) = segments.with_zeros_outside(scope, [node])
        broadcast = node.axes - scope.narrowed.get(name, type).axes
        return reduced(SUM, node, sorted(broadcast)) if broadcast else node
