"""A run as a SavedModel or an ONNX file, which need neither this package nor Python."""

import json
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from frcnn.disk.files import creating, replacing
from frcnn.errors import InputError
from frcnn.inference.graph import IMAGE_SPEC, find
from frcnn.method.hooks import Method

ONNX_OPSET = 17
PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def portable_function(method: Method, class_names: list[str]) -> Callable:
    """A tf.function from an RGB image of any size to its boxes, scores, labels and names."""

    @tf.function(input_signature=[IMAGE_SPEC], autograph=False)
    def detect(image: tf.Tensor) -> dict[str, tf.Tensor]:
        boxes, scores, labels, _ = find(method, image)
        return {"boxes": boxes, "scores": scores, "labels": labels, "names": tf.gather(class_names, labels)}

    graph = detect.get_concrete_function().graph.as_graph_def()
    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        if node.op in PYTHON_OPS:
            raise InputError(
                f"The model calls Python, at the {node.op.removesuffix('Stateless')} op {node.name}. It "
                "would save, and then fail or call some other function in another process. Write that part "
                "in TensorFlow ops; a method's choose_proposals cannot be exported"
            )
    return detect


def write_saved_model(method: Method, class_names: list[str], out: Path) -> None:
    module = tf.Module()
    module.detect = portable_function(method, class_names)
    module.weights = [
        weight.value for weight in [*method.detector.variables, *method.detector.named_weights().values()]
    ]
    module.class_names = tf.Variable(class_names, trainable=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        with creating(out) as folder:
            tf.saved_model.save(module, str(folder), signatures=module.detect, options=options)
    except tf.errors.OpError as error:  # how TensorFlow reports a full disk
        raise InputError(f"{out} cannot be written: {error.message}") from None


def write_onnx(method: Method, class_names: list[str], out: Path) -> None:
    import onnx
    import tf2onnx

    detect = portable_function(method, class_names)
    model, _ = tf2onnx.convert.from_function(detect, [IMAGE_SPEC], opset=ONNX_OPSET)
    # tf2onnx only logs an op that it cannot convert, and leaves it in a file that no runtime loads.
    if unknown := {node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type, node.domain)}:
        raise InputError(f"ONNX has no counterpart of the model's op(s) {', '.join(sorted(unknown))}")
    model.metadata_props.add(key="class_names", value=json.dumps(class_names))
    with replacing(out) as file:
        file.write(model.SerializeToString())
