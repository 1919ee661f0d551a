"""Refusing a custom method that would not train what it says, or would not resume exactly."""

import copy
import dataclasses
import pickle
import random
import re
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from frcnn.batches.batch import Batch
from frcnn.errors import InputError
from frcnn.method.backward import Recording
from frcnn.method.hooks import Method
from frcnn.method.state import PassState
from frcnn.settings.train import CutSettings, GradientSettings

_STATEFUL_RANDOM = re.compile(r"Random\w+|Multinomial|\w*(?<!Stateless)TruncatedNormal|SampleDistorted\w+")
_WRITING = re.compile(r"Assign\w*VariableOp|ResourceScatter\w+|RngReadAndSkip")
_READING = ("ReadVariableOp", "ResourceGather")


def check_method(method: Method, spec: Batch) -> None:
    """Check the hooks on a traced pass of their own, with every cut open: what a closed cut stops is stopped
    on purpose.
    """
    opened = copy.copy(method)
    opened.settings = dataclasses.replace(
        method.settings,
        gradient=GradientSettings("stop" if method.settings.proposals.source else "exact"),
        cuts={stage: CutSettings("exact") for stage in method.stages[1:]},
    )

    def trace(batch: Batch, step: tf.Tensor) -> None:
        recording = Recording(opened, batch, step, watched=method.detector.named_weights().values())
        _check_losses(method, recording)
        _check_weights(method, recording)
        _check_freezing(method, recording)

    graph = tf.function(trace, autograph=False).get_concrete_function(spec, tf.TensorSpec((), tf.int32)).graph
    _check_state(method, graph)


def _check_losses(method: Method, recording: Recording) -> None:
    # The maps stand for the backbone, whose gradient takes long to trace.
    sources = [
        w.value for name, w in method.detector.named_weights().items() if not name.startswith("backbone.")
    ]
    features = recording.forward.rpn.features
    sources += [*features.maps, features.base]
    sources += [x for cut in recording.cuts for x in (cut.proposals.boxes, cut.proposals.logits)]
    for name, loss in recording.weighted.items():
        if all(found is None for found in _gradients(recording, [loss], sources)):
            raise InputError(
                f"The loss {name} has no gradient for any weight, so it would train nothing. Look for a "
                f"stop_gradient, an argmax or a cast in it. To log it alone, set train.loss_weights.{name}=0"
            )


def _check_weights(method: Method, recording: Recording) -> None:
    own = {name: w for name, w in method.detector.trained_weights().items() if name.startswith("method.")}
    targets = [*recording.losses.values(), *(x for cut in recording.cuts for x in cut.sources)]
    found = _gradients(recording, targets, [weight.value for weight in own.values()]) if own else []
    for (name, weight), gradient in zip(own.items(), found, strict=True):
        if gradient is None:
            raise InputError(
                f"No loss has a gradient for {type(method).__name__}.{name.split('.')[1]} ({weight.name}), "
                "so it would never be trained. Use it on the way to a loss, or make it with trainable=False"
            )
    direct = (
        _gradients(recording, list(recording.losses.values()), [w.value for w in own.values()]) if own else []
    )
    for name, gradient in zip(own, direct, strict=True):
        if gradient is None and not method.settings.live_cuts:
            warnings.warn(
                f"{type(method).__name__}.{name.split('.')[1]} WILL NOT BE TRAINED: it reaches the losses "
                "only through the proposals, which pass no gradient. Unless this is a control, set "
                "gradient.rule=exact",
                stacklevel=1,
            )


def _check_freezing(method: Method, recording: Recording) -> None:
    """`train.freeze` knows only the stock RPN, and so does nothing to one that takes its place."""
    if "rpn" not in method.settings.train.freeze:
        return
    outputs = [recording.forward.rpn.logits, recording.forward.rpn.deltas]

    def is_used(weight: Any) -> bool:
        return _gradients(recording, outputs, [weight.value])[0] is not None

    if not any(map(is_used, method.detector.rpn.weights)):
        for name, weight in method.detector.trained_weights().items():
            if name.startswith("method.") and is_used(weight):
                raise InputError(
                    f"train.freeze names rpn, but {type(method).__name__}.{name.split('.')[1]} takes the "
                    "RPN's place, and would be trained. In build, set its trainable from train.freeze"
                )


def _gradients(recording: Recording, targets: list[tf.Tensor], sources: list[Any]) -> list[Any]:
    differentiable = [x for x in sources if x.dtype.is_floating]
    return recording.tape.gradient(targets, differentiable)


def _check_state(method: Method, graph: Any) -> None:
    definition, name = graph.as_graph_def(), type(method).__name__
    backbone = method.settings.custom_code.get("model.backbone", ())
    culprits = " or ".join([*([name] if method.settings.method.name else []), *backbone]) or name
    nodes = [
        *definition.node,
        *(node for function in definition.library.function for node in function.node_def),
    ]
    ops = {node.op for node in nodes}
    if drawing := sorted(filter(_STATEFUL_RANDOM.fullmatch, ops)):
        raise InputError(
            f"{culprits} draws from tf.random ({drawing[0]}), whose state cannot be saved, so a run would "
            "not repeat or resume. Use self.random, or a Keras layer or SeedGenerator that is made in build"
        )
    if not any(map(_WRITING.fullmatch, ops)):
        return
    known = [*method.detector.named_weights().values(), *PassState(method.detector).variables]
    if _writes_another(graph, [variable.value.handle for variable in known]):
        raise InputError(
            f"{culprits} changes a variable that would not be saved, such as a running mean or a random "
            f"generator's. Make it, or its layer, in {name}.build, as an attribute of the method itself"
        )


def _writes_another(graph: Any, known: Collection[tf.Tensor]) -> bool:
    return any(
        inner.dtype == tf.resource
        and id(outer) not in set(map(id, known))
        and any(op.type not in _READING for op in inner.consumers())
        for outer, inner in graph.captures
    )


def python_state(method: Method) -> dict[str, bytes]:
    """The numbers, arrays and generators among its attributes. A checkpoint holds none of them."""
    kinds = (int, float, np.ndarray, np.generic, np.random.Generator, np.random.RandomState, random.Random)
    return {name: pickle.dumps(value) for name, value in vars(method).items() if isinstance(value, kinds)}


def refuse_changes(method: Method, before: dict[str, bytes]) -> None:
    for name, value in python_state(method).items():
        if before.get(name) != value:
            raise InputError(
                f"{type(method).__name__}.{name} changes during a step, and would not be saved. Keep state "
                "in a keras.Variable with trainable=False, and draw random numbers from candidates.rng"
            )
