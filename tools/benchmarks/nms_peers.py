"""Other libraries' NMS, each given its best case: its own array types, and everything set up beforehand."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from benchmarks.nms_workloads import NmsInput, RpnOutput
from proposal import ProposalConfig

# Takes an input and returns the call to time, whose result is array-like.
Prepare = Callable[[NmsInput], Callable[[], Any]]


def installed_peers() -> dict[str, Prepare]:
    """By name and version."""
    # Both would otherwise report their use over the network.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    peers: dict[str, Prepare] = {}
    for name, packages, prepare in [
        ("OpenVINO", ["openvino"], _openvino),
        ("onnxruntime", ["onnxruntime", "onnx"], _onnxruntime),
        ("tf.image", ["tensorflow"], _tensorflow),
        ("torchvision", ["torchvision"], _torchvision),
    ]:
        try:
            versions = [version(package) for package in packages]
        except PackageNotFoundError as missing:
            print(f"{name} is left out: {missing.name} is not installed.", file=sys.stderr)
        else:
            peers[f"{name} {versions[0]}"] = prepare
    return peers


@cache
def _openvino_request(count: int, threshold: float, limit: int, classes: int = 1) -> Any:
    import openvino
    from openvino import opset13 as ops

    inputs = [ops.parameter([1, count, 4], np.float32), ops.parameter([1, classes, count], np.float32)]
    settings = np.array([limit]), np.array([threshold], np.float32), np.array([0], np.float32)
    node = ops.non_max_suppression(*inputs, *settings, sort_result_descending=False)
    model = openvino.Model([node.output(0)], inputs)
    return openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()


def _openvino(case: NmsInput) -> Callable[[], Any]:
    request = _openvino_request(len(case.boxes), case.threshold, case.limit)
    inputs = [case.boxes[None], case.scores[None, None]]
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0][:, 2]


def openvino_draws(case: NmsInput) -> Callable[[], Any]:
    """Each row of the scores as a class of its own, which OpenVINO shares out among its threads."""
    request = _openvino_request(len(case.boxes), case.threshold, case.limit, len(case.scores))
    inputs = [case.boxes[None], case.scores[None]]
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0][:, 2]


@cache
def _onnxruntime_session() -> Any:
    import onnx.parser
    import onnxruntime

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        nms (float[1, N, 4] boxes, float[1, 1, N] scores, int64[1] limit, float[1] threshold)
        => (int64[K, 3] kept) { kept = NonMaxSuppression(boxes, scores, limit, threshold) }
    """)
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


def _onnxruntime(case: NmsInput) -> Callable[[], Any]:
    session = _onnxruntime_session()
    inputs = {"boxes": case.boxes[None], "scores": case.scores[None, None]}
    inputs |= {"limit": np.array([case.limit]), "threshold": np.array([case.threshold], np.float32)}
    return lambda: session.run(None, inputs)[0][:, 2]


def _tensorflow(case: NmsInput) -> Callable[[], Any]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    tensors = map(tf.constant, (case.boxes, case.scores, case.limit, case.threshold))
    return partial(tf.image.non_max_suppression, *tensors)


def _torchvision(case: NmsInput) -> Callable[[], Any]:
    import torch
    import torchvision

    boxes, scores = torch.from_numpy(case.boxes), torch.from_numpy(case.scores)
    return lambda: torchvision.ops.nms(boxes, scores, case.threshold)[: case.limit]


def torchvision_layer(rpn: RpnOutput, config: ProposalConfig) -> Callable[[], Any]:
    """The decoding and filtering in torchvision's RPN, which `propose` stands for. It returns the boxes."""
    import torch
    from torchvision.models.detection.rpn import RegionProposalNetwork

    before, after = ({"training": n, "testing": n} for n in (config.pre_nms_top_n, config.post_nms_top_n))
    layer = RegionProposalNetwork(None, None, 0.7, 0.3, 256, 0.5, before, after, config.iou_threshold).eval()
    logits, deltas, anchors = map(torch.from_numpy, (rpn.logits, rpn.deltas, rpn.anchors))

    def run() -> Any:
        boxes = layer.box_coder.decode(deltas, [anchors]).view(1, -1, 4)
        return layer.filter_proposals(boxes, logits, [rpn.image_size], rpn.level_sizes)[0][0]

    return run
