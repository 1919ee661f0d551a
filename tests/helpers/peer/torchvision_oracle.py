"""Runs torchvision and timm for test_torchvision.py, in an environment without this project.

Arguments: a folder that holds inputs.npz, and a ResNet's name. It leaves its results there.
"""

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import BackboneWithFPN

folder, name = Path(sys.argv[1]), sys.argv[2]
inputs, saved = np.load(folder / "inputs.npz"), {}
torch.manual_seed(0)


def tensor(key):
    return torch.from_numpy(inputs[key])


def keep(key, value):
    saved[key] = (value.permute(0, 2, 3, 1) if value.ndim == 4 else value).detach().numpy()


pretrained = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
with torch.no_grad():
    stages = pretrained.forward_intermediates(tensor("noise").permute(0, 3, 1, 2), 4, intermediates_only=True)
for level, stage in enumerate(stages):
    keep(f"timm{level}", stage)

resnet = getattr(torchvision.models, name)(norm_layer=torchvision.ops.FrozenBatchNorm2d)
resnet.load_state_dict(pretrained.state_dict())
backbone = BackboneWithFPN(
    resnet, {f"layer{i + 1}": str(i) for i in range(4)}, [x.shape[1] for x in stages], 64
)
model = FasterRCNN(
    backbone, 6, min_size=288, max_size=416, rpn_post_nms_top_n_test=200, box_batch_size_per_image=64
)
with torch.no_grad():  # Fresh predictors give near ties everywhere, and boxes that do not move.
    for layer in (
        model.rpn.head.cls_logits,
        model.rpn.head.bbox_pred,
        *model.roi_heads.box_predictor.children(),
    ):
        layer.weight *= 3
        layer.bias.normal_(0, 0.1)
save_file(model.state_dict(), folder / "weights.safetensors")
torch.save(
    {"model": model.state_dict(), "args": argparse.Namespace(lr=0.02), "epoch": 3}, folder / "weights.pth"
)

for number in range(2):
    image = tensor(f"image{number}").permute(2, 0, 1) / 255
    with torch.no_grad():
        batch, _ = model.eval().transform([image])
        maps = model.backbone(batch.tensors)
        logits, deltas = model.rpn.head(list(maps.values()))
        proposals, _ = model.rpn(batch, maps)
        keep(f"pooled{number}", model.roi_heads.box_roi_pool(maps, proposals, batch.image_sizes))
        found = model([image])[0]
    for level, x in enumerate(maps.values()):
        keep(f"map{number}{level}", x)
    keep(f"logits{number}", torch.cat([x.permute(0, 2, 3, 1).reshape(-1) for x in logits]))
    keep(f"deltas{number}", torch.cat([x.permute(0, 2, 3, 1).reshape(-1, 4) for x in deltas]))
    keep(f"proposals{number}", proposals[0])
    for key, value in found.items():
        keep(f"{key}{number}", value)


def record_sample(stage, sampler):
    """Keep the labels that the sampler was given and the candidates that it chose."""

    def sample(labels):
        positive, negative = sampler(labels)
        keep(f"{stage}_labels", labels[0])
        keep(f"{stage}_chosen", (positive[0] | negative[0]).bool())
        return positive, negative

    return sample


model.rpn.fg_bg_sampler = record_sample("anchor", model.rpn.fg_bg_sampler)
model.roi_heads.fg_bg_sampler = record_sample("region", model.roi_heads.fg_bg_sampler)
model.rpn.register_forward_hook(lambda module, given, outputs: keep("training_proposals", outputs[0][0]))
real_relu, relus = torch.nn.functional.relu, itertools.count()


def relu(x, inplace=False):
    """Keep where it opened; for the head, whose rows must first be matched, its whole input."""
    keep(f"relu{next(relus)}", x > 0 if x.ndim == 4 else x.clone())
    return real_relu(x, inplace)


torch.nn.functional.relu = relu
truth = {"boxes": tensor("truth"), "labels": tensor("labels").long() + 1}
losses = model.train()([tensor("training_image").permute(2, 0, 1) / 255], [truth])
sum(losses.values()).backward()
keep(
    "losses",
    torch.stack([losses[f"loss_{key}"] for key in ("objectness", "rpn_box_reg", "classifier", "box_reg")]),
)
gradients = {key: weight.grad.contiguous() for key, weight in model.named_parameters()}
save_file(model.state_dict() | gradients, folder / "gradients.safetensors")
np.savez(folder / "outputs.npz", **saved)
