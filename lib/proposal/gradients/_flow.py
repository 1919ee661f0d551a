"""Follows values and gradients through a traced function, into nested functions, branches and loops."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from proposal.gradients import _internals, _probe
from proposal.gradients._blame import cancels, users_line
from proposal.gradients._report import Blocker
from proposal.gradients._rule import carries_gradient

# A tensor, by the chain of calls that leads to it and its name: one function may be called from many places.
_Calls = tuple[tuple[tf.Operation, int], ...]
_Node = tuple[_Calls, str]

_SHAPE_ONLY = {
    "Shape",
    "ShapeN",
    "Size",
    "Rank",
    "ZerosLike",
    "OnesLike",
    "VariableShape",
    "TensorListLength",
}
_FALSE_ZERO = "the body of this tf.py_function leaves TensorFlow, which gives a false zero in place of None"
_READ_INSIDE = "its Python function reads the variable unseen by TensorFlow; pass it as an argument"


class Paths(NamedTuple):
    """How one variable is connected to the loss."""

    depends: bool | None  # by some path; None if Python code may read it unseen
    differentiable: bool  # by a path on which nothing blocks
    blockers: tuple[Blocker, ...]
    unprobed: tuple[str, ...]  # types of ops on its paths that could not be probed, and were taken to pass


class _Edge(NamedTuple):
    source: _Node
    target: _Node
    op: tf.Operation
    blocked: str | None = None  # why no gradient comes back
    # The inputs that a custom gradient feeds instead. For a variable behind them, nothing is blocked here.
    bypass: tuple[_Node, ...] = ()


def follow(loss_fn: Callable[[], tf.Tensor], variables: Sequence[tf.Variable]) -> list[Paths]:
    """Trace `loss_fn` and find each variable's paths to its result."""
    function, loss, handles = _trace(loss_fn, variables)
    edges = _Edges(function, {v.ref(): handle for v, handle in zip(variables, handles, strict=True)})
    # Sets of variables are bit masks, so that one sweep of the graph serves them all.
    starts: dict[_Node, int] = defaultdict(int)
    for i, handle in enumerate(handles):
        starts[handle] |= 1 << i
    value = _spread(starts, ((e.source, e.target, -1) for e in edges.all))
    gradient = _spread(starts, ((e.source, e.target, -1) for e in edges.all if not e.blocked))

    def not_bypassed(edge: _Edge) -> int:
        mask = -1
        for node in edge.bypass:
            mask &= ~value[node]
        return mask

    needed = _spread({loss: -1}, ((e.target, e.source, not_bypassed(e)) for e in edges.all))
    feeds_loss = _spread({loss: -1}, ((e.target, e.source, -1) for e in edges.all))
    blockers: dict[Blocker, int] = defaultdict(int)
    unprobed: dict[str, int] = defaultdict(int)
    # Comparisons and indices are many, and were seldom meant to pass a gradient. They come last, and not at
    # all where they only feed an op that blocks the same variable anyway.
    # So it is with the indices that come out of an op whose values have been given a rule.
    blocks: dict[tf.Operation, int] = defaultdict(int)
    ruled: dict[tf.Operation, int] = defaultdict(int)
    for edge in edges.all:
        if edge.blocked and not _ends_in_discrete_values(edge):
            blocks[edge.op] |= gradient[edge.source]
            ruled[edge.op] |= feeds_loss[edge.target] & ~needed[edge.target]
    past_blocks = _spread(
        {loss: -1}, ((e.target, e.source, not_bypassed(e) & ~blocks[e.op]) for e in edges.all)
    )
    for edge in sorted(edges.all, key=_ends_in_discrete_values):
        discrete = _ends_in_discrete_values(edge)
        wanted = past_blocks[edge.target] & ~ruled[edge.op] if discrete else needed[edge.target]
        affected = gradient[edge.source] & wanted & not_bypassed(edge)
        if affected and edge.blocked:
            blockers[_blocker(edge.op, edge.source[0], edge.blocked)] |= affected
        elif affected and edge.op in edges.unprobed:
            unprobed[edge.op.type] |= affected

    def depends(i: int) -> bool | None:
        if value[loss] >> i & 1:
            return True
        # Reads are noted only of trainable variables, and only in functions that ran.
        unseen = edges.not_run if variables[i].trainable else edges.callbacks
        return (
            None if any(feeds_loss[y] for op, calls in unseen for y in _nodes(calls, op.outputs)) else False
        )

    return [
        Paths(
            depends(i),
            bool(gradient[loss] >> i & 1),
            tuple(blocker for blocker, mask in blockers.items() if mask >> i & 1),
            tuple(op_type for op_type, mask in unprobed.items() if mask >> i & 1),
        )
        for i in range(len(variables))
    ]


def _trace(
    loss_fn: Callable[[], tf.Tensor], variables: Sequence[tf.Variable]
) -> tuple[Any, _Node, list[_Node]]:
    reads: list[tf.Tensor] = []

    def traced() -> tf.Tensor:
        reads[:] = [variable.read_value() for variable in variables]
        return tf.convert_to_tensor(loss_fn())

    try:
        # AutoGraph would rewrite every function of the model, which takes longer than all the rest.
        function = tf.function(traced, autograph=False).get_concrete_function()
    except tf.errors.OperatorNotAllowedInGraphError:
        function = tf.function(traced).get_concrete_function()
    handles: list[_Node] = []
    for tensor in reads:
        while tensor.dtype != tf.resource:
            tensor = tensor.op.inputs[0]
        handles.append(((), tensor.name))
    return function, ((), function.outputs[0].name), handles


def _spread(starts: dict[_Node, int], links: Iterable[tuple[_Node, _Node, int]]) -> dict[_Node, int]:
    """Carry the masks in `starts` along links (from, to, bits let through) until nothing changes."""
    onward = defaultdict(list)
    for source, target, allowed in links:
        onward[source].append((target, allowed))
    masks, waiting = defaultdict(int, starts), deque(starts)
    while waiting:
        node = waiting.popleft()
        for target, allowed in onward[node]:
            if new := masks[node] & allowed & ~masks[target]:
                masks[target] |= new
                waiting.append(target)
    return masks


def _ends_in_discrete_values(edge: _Edge) -> bool:
    return bool(edge.blocked) and not edge.op.graph.get_tensor_by_name(edge.target[1]).dtype.is_floating


def _blocker(op: tf.Operation, calls: _Calls, reason: str) -> Blocker:
    for candidate in (op, *(call for call, _ in reversed(calls))):
        if place := users_line(candidate.traceback or ()):
            return Blocker(op.type, reason, *place)
    return Blocker(op.type, reason, None, None)


class _Edges:
    """The edges from each op's inputs to its outputs, with every call inlined."""

    def __init__(self, function: Any, handles: dict[Any, _Node]) -> None:
        self.all: list[_Edge] = []
        self.unprobed: set[tf.Operation] = set()
        self._answers: dict[tuple, list[str | None] | None] = {}
        self.callbacks: list[tuple[tf.Operation, _Calls]] = []
        self._add_graph(function.graph, ())
        ran = _probe.run_callbacks(function, [op for op, _ in self.callbacks]) if self.callbacks else {}
        self.not_run = [(op, calls) for op, calls in self.callbacks if op not in ran]
        for op, calls in self.callbacks:
            reads, cuts = ran.get(op, _probe.Callback(set(), None))
            for read in reads & handles.keys():
                self.all += [_Edge(handles[read], y, op, _READ_INSIDE) for y in _nodes(calls, op.outputs)]
            if op.type == "EagerPyFunc":
                if cuts is None:
                    self.unprobed.add(op)
                self._add_op(
                    op, calls, [_FALSE_ZERO if c else None for c in cuts or [False] * len(op.inputs)]
                )

    def _add_graph(self, graph: Any, calls: _Calls) -> None:
        for op in graph.get_operations():
            if op.type in _probe.CALLBACKS:
                self.callbacks.append((op, calls))
            if op.type in _SHAPE_ONLY or op.type == "EagerPyFunc" or cancels(op):
                continue
            inputs, outputs = _nodes(calls, op.inputs), _nodes(calls, op.outputs)
            if op.type in ("PartitionedCall", "StatefulPartitionedCall"):
                self._add_branches(op, calls, inputs, "f")
            elif op.type in ("If", "StatelessIf", "Case", "StatelessCase"):
                attributes = ("branches",) if "Case" in op.type else ("then_branch", "else_branch")
                self._add_branches(op, calls, inputs[1:], *attributes)
                self.all += [_Edge(inputs[0], y, op, "it only chooses the branch") for y in outputs]
            elif op.type in ("While", "StatelessWhile"):
                self._add_loop(op, calls)
            elif op.type in ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"):
                self.all.append(_Edge(inputs[1], inputs[0], op, "an assignment has no gradient"))
            elif op.type == "IdentityN" and _probe.custom_gradient_name(op) is None:
                self._link(inputs, outputs, op)
            elif op.inputs:
                self._add_op(op, calls, self._blocked_inputs(op))

    def _link(self, sources: list[_Node], targets: list[_Node], op: tf.Operation) -> None:
        # Differentiating a function adds outputs to it, which its earlier callers lack.
        self.all += [_Edge(source, target, op) for source, target in zip(sources, targets, strict=False)]

    def _inline(
        self, op: tf.Operation, calls: _Calls, *attributes: str
    ) -> list[tuple[list[_Node], list[_Node]]]:
        """Add the graphs that `op` calls, and return the inputs and outputs of each."""
        ends = []
        for i, graph in enumerate(_internals.called_graphs(op, *attributes)):
            inner = (*calls, (op, i))
            self._add_graph(graph, inner)
            ends.append((_nodes(inner, graph.inputs), _nodes(inner, graph.outputs)))
        return ends

    def _add_branches(
        self, op: tf.Operation, calls: _Calls, arguments: list[_Node], *attributes: str
    ) -> None:
        for inputs, outputs in self._inline(op, calls, *attributes):
            self._link(arguments, inputs, op)
            self._link(outputs, _nodes(calls, op.outputs), op)

    def _add_loop(self, op: tf.Operation, calls: _Calls) -> None:
        (cond_inputs, (go_on,)), (body_inputs, body_outputs) = self._inline(op, calls, "cond", "body")
        outputs = _nodes(calls, op.outputs)
        for state in (_nodes(calls, op.inputs), body_outputs):
            for user in (cond_inputs, body_inputs, outputs):
                self._link(state, user, op)
        self.all += [_Edge(go_on, y, op, "it only ends the loop") for y in outputs]

    def _add_op(self, op: tf.Operation, calls: _Calls, blocked: Sequence[str | None]) -> None:
        inputs = _nodes(calls, op.inputs)
        bypass: tuple[_Node, ...] = ()
        if op.type == "IdentityN":
            bypass = tuple(x for x, reason in zip(inputs, blocked, strict=True) if reason is None)
        for y in op.outputs:
            discrete = None if carries_gradient(y.dtype) else f"its {y.dtype.name} output has no gradient"
            for x, reason in zip(inputs, blocked, strict=True):
                # An op with no gradient at all gives one reason, not another for each discrete output.
                why = reason or discrete
                self.all.append(_Edge(x, (calls, y.name), op, why, bypass if reason else ()))

    def _blocked_inputs(self, op: tf.Operation) -> Sequence[str | None]:
        inputs, outputs = (tuple(t.dtype for t in tensors) for tensors in (op.inputs, op.outputs))
        if not any(map(carries_gradient, outputs)):
            return [None] * len(inputs)  # Each output's dtype is the reason.
        # A model has thousands of ops but about a hundred kinds.
        kind = (op.type, _probe.custom_gradient_name(op), inputs, outputs)
        if kind not in self._answers:
            try:
                self._answers[kind] = _probe.blocked_inputs(op)
            except Exception:  # A gradient function may raise anything; the report says that it did.
                self._answers[kind] = None
        answer = self._answers[kind]
        if answer is None or len(answer) != len(inputs):
            self.unprobed.add(op)
            return [None] * len(inputs)
        return answer


def _nodes(calls: _Calls, tensors: Iterable[tf.Tensor]) -> list[_Node]:
    return [(calls, tensor.name) for tensor in tensors]
