"""The peers of features.py. For each name on standard input, it runs that one and answers with a line."""

import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np


def peers(folder: Path) -> dict[str, Callable[[], object]]:
    # Both would otherwise report their use over the network.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import openvino
    import torch
    from transformers import Dinov2Config, Dinov2Model

    sample, model = dict(np.load(folder / "sample.npz")), folder / "model.onnx"
    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(model, "CPU", options)
    one_thread = onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, one_thread)
    calls = {
        "openvino": lambda: compiled(sample["image"])[0],
        "onnxruntime": lambda: session.run(None, {session.get_inputs()[0].name: sample["image"]})[0],
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), sample["features"], atol=1e-3)

    # The same sizes, with weights of its own.
    network = Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)).eval()
    pixels = torch.from_numpy(sample["image"]).permute(0, 3, 1, 2).contiguous()
    calls["torch"] = torch.inference_mode()(lambda: network(pixels))
    return {f"{name} {version(name)}": call for name, call in calls.items()}


if __name__ == "__main__":
    ready = peers(Path(sys.argv[1]))
    for line in sys.stdin:
        if line.strip() != "names":
            ready[line.strip()]()
        print(",".join(ready), flush=True)
