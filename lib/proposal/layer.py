"""The proposal layer: `propose` for a batch, inside a TensorFlow model."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from proposal import _graph
from proposal._backward import Rule, RuleContext, apply_rule, exact_rule, straight_through_rule
from proposal._graph import clip, decode
from proposal._propose import ProposalConfig, Proposals, propose
from proposal._tensors import as_input, dense

__all__ = [
    "PaddedProposals",
    "ProposalLayer",
    "Rule",
    "RuleContext",
    "clip",
    "decode",
    "exact_rule",
    "straight_through_rule",
]

_LevelSizes: TypeAlias = Sequence[int | tf.Tensor] | tf.Tensor | None


class PaddedProposals(NamedTuple):
    """A batch's proposals, best first, padded to R = `post_nms_top_n`. Padding passes no gradient."""

    boxes: tf.Tensor  # float32 (B, R, 4); padding is 0
    logits: tf.Tensor  # float32 (B, R); padding is 0
    anchor_index: tf.Tensor  # int64 (B, R); padding is -1
    valid: tf.Tensor  # bool (B, R); padding is False


@keras.saving.register_keras_serializable("proposal")
class ProposalLayer(keras.layers.Layer):
    """Turns an RPN's outputs into region proposals, by running `propose` in `tf.numpy_function` (py_func).

    By default no gradient flows through this layer. TensorFlow cannot differentiate a PyFunc, so the gradient
    for `logits` and `deltas` is `None`, eagerly and inside `tf.function`. The RPN's weights still change in
    training, because the RPN has losses of its own.

    Args:
        config: How proposals are selected.
        gradient: The backward pass. The forward pass is the same to the bit for all of them.
            "stop": none.
            "exact": the derivative of decode and clip, with the selection held fixed.
            "straight_through": the same, but the clip and the cap on dw and dh count as the identity.
            `rule(context, d_boxes, d_logits) -> (d_logits, d_deltas)`: your own, in NumPy, for one image. It
            gets a `RuleContext` and a row per proposal, and returns a row per anchor, or None for zeros.
        implementation: "py_func", or "graph" for the same layer in TensorFlow ops, which can be exported. Its
            boxes agree to rounding; it has the three built-in rules, and ignores `config.backend`.

    The layer computes in float32 under any dtype policy. Non-finite logits or deltas are an error:
    `ValueError` from NumPy code that runs eagerly, and otherwise `tf.errors.InvalidArgumentError`.
    """

    def __init__(
        self,
        config: ProposalConfig,
        gradient: str | Rule = "stop",
        implementation: str = "py_func",
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        if not isinstance(config, ProposalConfig):
            raise TypeError(f"config must be a ProposalConfig, not {type(config).__name__}.")
        if not callable(gradient) and gradient not in ("stop", "exact", "straight_through"):
            raise ValueError(
                f"gradient must be 'stop', 'exact', 'straight_through' or a function, not {gradient!r}."
            )
        if implementation not in ("py_func", "graph"):
            raise ValueError(f"implementation must be 'py_func' or 'graph', not {implementation!r}.")
        if implementation == "graph" and callable(gradient):
            raise ValueError("A rule of your own runs in NumPy, so it needs implementation='py_func'.")
        self.config = config
        self.gradient = gradient
        self.implementation = implementation
        # XLA refuses PyFunc, and the graph twin has shapes that depend on values. Unless told so, Keras turns
        # XLA on by itself on a GPU.
        self.supports_jit = False
        self.built = True

    @tf.autograph.experimental.do_not_convert
    def __call__(
        self,
        logits: tf.Tensor,
        deltas: tf.Tensor,
        anchors: tf.Tensor,
        image_sizes: tf.Tensor,
        level_sizes: _LevelSizes = None,
        **kwargs: Any,
    ) -> PaddedProposals:
        """Propose from logits (B, A), deltas (B, A, 4), anchors (A, 4) and integer image_sizes (B, 2).

        `level_sizes` counts the anchors of each pyramid level: integers, scalar tensors, or one vector whose
        length is known when traced.
        """
        # Keras refuses lists as positional arguments, and lists that mix tensors with numbers.
        if isinstance(image_sizes, list | tuple):
            image_sizes = tf.convert_to_tensor(image_sizes)
        if isinstance(level_sizes, list | tuple) and any(tf.is_tensor(size) for size in level_sizes):
            level_sizes = tf.stack([tf.cast(size, tf.int32) for size in level_sizes])
        return super().__call__(logits, deltas, anchors, image_sizes, level_sizes=level_sizes, **kwargs)

    def call(
        self,
        logits: tf.Tensor,
        deltas: tf.Tensor,
        anchors: tf.Tensor,
        image_sizes: tf.Tensor,
        level_sizes: _LevelSizes = None,
    ) -> PaddedProposals:
        inputs = _checked_inputs(logits, deltas, anchors, image_sizes, level_sizes)
        if self.implementation == "graph":
            outputs = _graph.propose_batch(*inputs, self.config, str(self.gradient))
        else:
            forward = functools.partial(_forward, self.config)
            outputs = tf.numpy_function(forward, inputs, [tf.float32, tf.float32, tf.int64], name="propose")
        rows = [inputs.logits.shape[0], self.config.post_nms_top_n]
        for output, shape in zip(outputs, ([*rows, 4], rows, rows), strict=True):
            output.set_shape(shape)
        if self.implementation == "py_func" and self.gradient != "stop":
            outputs = _attach(self._rule(), inputs, outputs)
        boxes, kept_logits, anchor_index = outputs
        return PaddedProposals(boxes, kept_logits, anchor_index, anchor_index >= 0)

    def _rule(self) -> Rule:
        if callable(self.gradient):
            return self.gradient
        return exact_rule if self.gradient == "exact" else straight_through_rule

    def compute_output_spec(self, logits: keras.KerasTensor, *args: Any, **kwargs: Any) -> PaddedProposals:
        rows = (logits.shape[0], self.config.post_nms_top_n)
        others = (keras.KerasTensor(rows, dtype) for dtype in ("float32", "int64", "bool"))
        return PaddedProposals(keras.KerasTensor((*rows, 4), "float32"), *others)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "config": dataclasses.asdict(self.config),
            "gradient": keras.saving.serialize_keras_object(self.gradient),
            "implementation": self.implementation,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ProposalLayer":
        gradient = config["gradient"]
        if isinstance(gradient, dict):
            gradient = keras.saving.deserialize_keras_object(gradient)
        return cls(
            ProposalConfig(**config["config"]), gradient, config["implementation"], name=config["name"]
        )


class _Inputs(NamedTuple):
    logits: tf.Tensor
    deltas: tf.Tensor
    anchors: tf.Tensor
    image_sizes: tf.Tensor
    level_sizes: tf.Tensor


def _checked_inputs(
    logits: tf.Tensor, deltas: tf.Tensor, anchors: tf.Tensor, image_sizes: tf.Tensor, level_sizes: _LevelSizes
) -> _Inputs:
    """The layer's arguments as tensors, checked as far as their static shapes allow."""
    floats = [tf.cast(tf.convert_to_tensor(x), tf.float32) for x in (logits, deltas, anchors)]
    levels = tf.shape(floats[0])[-1:] if level_sizes is None else level_sizes
    sizes = [tf.convert_to_tensor(x) for x in (image_sizes, levels)]
    for name, size in zip(("image_sizes", "level_sizes"), sizes, strict=True):
        if not size.dtype.is_integer:
            raise TypeError(f"{name} must hold integers, not {size.dtype.name}.")
    inputs = _Inputs(*floats, *(tf.cast(size, tf.int32) for size in sizes))
    _check_shapes(*(x.shape for x in inputs[:4]))
    if level_sizes is None:
        return inputs._replace(level_sizes=tf.reshape(inputs.level_sizes, [1]))
    if inputs.level_sizes.shape.rank != 1 or inputs.level_sizes.shape[0] is None:
        raise ValueError(f"level_sizes must be a vector of known length, not of shape {sizes[1].shape}.")
    known, count = tf.get_static_value(inputs.level_sizes), inputs.logits.shape[1]
    if known is not None and count is not None:
        _check_levels(known, count)
    return inputs


def _check_levels(level_sizes: np.ndarray, count: int) -> None:
    if level_sizes.sum() != count or (level_sizes < 0).any():
        raise ValueError(f"level_sizes {level_sizes.tolist()} must add up to the {count} anchors.")


def _check_shapes(*shapes: Sequence[int | None]) -> None:
    logits, deltas, anchors, image_sizes = (tf.TensorShape(shape) for shape in shapes)
    try:
        deltas.with_rank(3).merge_with(logits.with_rank(2).concatenate([4]))
        anchors.merge_with(logits[1:].concatenate([4])).merge_with(deltas[1:])
        image_sizes.merge_with(logits[:1].concatenate([2]))
    except ValueError:
        raise ValueError(
            "Expected logits (B, A), deltas (B, A, 4), anchors (A, 4) and image_sizes (B, 2), "
            f"but got {logits}, {deltas}, {anchors} and {image_sizes}."
        ) from None


def _forward(config: ProposalConfig, *arrays: np.ndarray) -> list[np.ndarray]:
    """The body of the forward PyFunc."""
    logits, deltas, anchors, image_sizes, level_sizes = arrays
    _check_shapes(*(x.shape for x in arrays[:4]))
    _check_levels(level_sizes, len(anchors))
    for name, values in (("logits", logits), ("deltas", deltas)):
        if not np.isfinite(values).all():
            image, anchor = np.argwhere(~np.isfinite(values))[0, :2]
            raise ValueError(f"The RPN's {name} are not finite, first at image {image}, anchor {anchor}.")
    rows = (len(logits), config.post_nms_top_n)
    padded: list[np.ndarray] = [
        np.zeros((*rows, 4), np.float32),
        np.zeros(rows, np.float32),
        np.full(rows, -1, np.int64),
    ]
    for image, (height, width) in enumerate(image_sizes.tolist()):
        found = propose(logits[image], deltas[image], anchors, (height, width), config, level_sizes.tolist())
        for batch, field in zip(padded, found, strict=True):
            batch[image, : len(found.boxes)] = field
    return padded


def _backward(rule: Rule, *arrays: np.ndarray) -> list[np.ndarray]:
    """The body of the backward PyFunc."""
    # In a graph these share memory with tensors that other ops still read.
    views = [array.view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    logits, deltas, anchors, image_sizes, level_sizes, boxes, kept_logits, index, d_boxes, d_kept = views
    d_logits, d_deltas = np.empty_like(logits), np.empty_like(deltas)
    for image, (height, width) in enumerate(image_sizes.tolist()):
        real = np.s_[image, : np.count_nonzero(index[image] >= 0)]
        found = Proposals(boxes[real], kept_logits[real], index[real])
        levels = tuple(level_sizes.tolist())
        context = RuleContext(logits[image], deltas[image], anchors, (height, width), levels, found)
        d_logits[image], d_deltas[image] = apply_rule(
            rule, context, d_boxes[real].copy(), d_kept[real].copy()
        )
    return [d_logits, d_deltas]


def _attach(rule: Rule, inputs: _Inputs, outputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """`outputs`, unchanged, with `rule` as their gradient."""

    @tf.custom_gradient
    def proposal_rule(*forward: tf.Tensor) -> tuple[Sequence[tf.Tensor], Callable]:
        def gradient(*upstream: tf.Tensor) -> list[tf.Tensor | None]:
            arguments = [*forward, *map(dense, upstream[:2], forward[len(inputs) :])]
            backward = functools.partial(_backward, rule)
            found = tf.numpy_function(backward, arguments, [tf.float32] * 2, name="propose_backward")
            for d_input, source in zip(found, inputs[:2], strict=True):
                d_input.set_shape(source.shape)
            return [*found, *[None] * (len(forward) - 2)]

        return forward[len(inputs) :], gradient

    return list(proposal_rule(*map(as_input, inputs), *outputs))
