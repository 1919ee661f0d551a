"""Times torchvision's Faster R-CNN for `benchmark.py speed`. Runs in an environment without this project.

Arguments: a folder, and the case as JSON. It reads sample.npz there, and leaves its weights and its times.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN


def build(case: dict[str, Any]) -> FasterRCNN:
    resnet = getattr(torchvision.models, case["backbone"])(norm_layer=torchvision.ops.FrozenBatchNorm2d)
    resnet.load_state_dict(
        load_file(hf_hub_download(f"timm/{case['backbone']}.a1_in1k", "model.safetensors"))
    )
    for frozen in (resnet.conv1, resnet.layer1):
        frozen.requires_grad_(False)
    stages = {f"layer{index + 1}": str(index) for index in range(4)}
    widths = [resnet.inplanes // 2**halvings for halvings in (3, 2, 1, 0)]
    return FasterRCNN(
        BackboneWithFPN(resnet, stages, widths, case["channels"]),
        num_classes=case["classes"] + 1,
        min_size=case["size"][0],
        rpn_anchor_generator=AnchorGenerator(
            [(case["anchor"] * 2**level,) for level in range(5)], [(0.5, 1, 2)] * 5
        ),
        box_batch_size_per_image=case["regions"],
        rpn_post_nms_top_n_test=case["test_proposals"],
    )


def main(folder: Path, case: dict[str, Any]) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(case["threads"])
    model, sample = build(case), np.load(folder / "sample.npz")
    save_file(model.state_dict(), folder / "weights.safetensors")
    image = torch.from_numpy(sample["image"]).permute(2, 0, 1).contiguous()
    truth = {
        "boxes": torch.from_numpy(sample["boxes"]),
        "labels": torch.from_numpy(sample["labels"]).long() + 1,
    }
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    kind, extra = (
        (torch.optim.AdamW, {}) if case["optimizer"] == "adamw" else (torch.optim.SGD, {"momentum": 0.9})
    )
    optimizer = kind(trained, case["learning_rate"], weight_decay=1e-4, fused=True, **extra)

    def train() -> None:
        optimizer.zero_grad()
        torch.stack(list(model([image / 255], [truth]).values())).sum().backward()
        optimizer.step()

    def seconds(call: Callable[[], object]) -> list[float]:
        ticks = [time.perf_counter()]
        for _ in range(case["warm_up"] + case["repeats"]):
            call()
            ticks.append(time.perf_counter())
        return np.diff(ticks)[case["warm_up"] :].tolist()

    with torch.inference_mode():
        model.eval()
        times = {"inference": seconds(lambda: model([image / 255]))}
    model.train()
    times["training step"] = seconds(train)
    (folder / "times.json").write_text(json.dumps(times))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
