"""What timm's VGG16 gives for the arrays in a folder. Runs in an environment without this project."""

import sys
from pathlib import Path

import numpy as np
import timm
import torch

folder = Path(sys.argv[1])
model = timm.create_model("vgg16.tv_in1k", pretrained=True).eval()
inputs = {name: torch.from_numpy(x).permute(0, 3, 1, 2) for name, x in np.load(folder / "inputs.npz").items()}
with torch.no_grad():
    conv5 = model.features[:-1](inputs["images"]).permute(0, 2, 3, 1)
    fc7 = model.pre_logits(inputs["grid"]).flatten(1)
np.savez(folder / "outputs.npz", conv5=conv5.numpy(), fc7=fc7.numpy())
