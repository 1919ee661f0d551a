"""Trains torchvision's Faster R-CNN for `benchmark.py optimizers`, in an environment without this project.

It reads case.json and batches.npz in the given folder, and leaves its weights and its losses there.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

from benchmarks.torchvision_steps import build


def train(folder: Path, case: dict[str, Any], name: str) -> list[float]:
    torch.manual_seed(0)
    model, batches, losses = build(case), np.load(folder / "batches.npz"), []
    model.transform._skip_resize = True
    save_file(model.state_dict(), folder / "start.safetensors")
    rates, decay = case["rates"][name], case["decay"][name]
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    kind, extra = (torch.optim.AdamW, {}) if name == "adamw" else (torch.optim.SGD, {"momentum": 0.9})
    optimizer = kind(trained, rates[0], weight_decay=decay, fused=True, **extra)
    for step, rate in enumerate(rates):
        images, truth = [], []
        for slot in range(case["batch"]):
            image, boxes, labels = (
                torch.from_numpy(batches[f"{part} {step} {slot}"]) for part in ("image", "boxes", "labels")
            )
            images.append(image.permute(2, 0, 1) / 255)
            truth.append({"boxes": boxes, "labels": labels.long() + 1})
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss = torch.stack(list(model(images, truth).values())).sum()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    save_file(model.state_dict(), folder / f"{name}.safetensors")
    return losses


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    case = json.loads((folder / "case.json").read_text())
    (folder / "losses.json").write_text(
        json.dumps({name: train(folder, case, name) for name in case["rates"]})
    )
