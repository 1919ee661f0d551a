"""What transformers' DINOv2 gives for the images in a folder. Runs in an environment without this project."""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import Dinov2Config, Dinov2Model

folder, size = Path(sys.argv[1]), sys.argv[2]
if size == "small":
    model = Dinov2Model.from_pretrained("facebook/dinov2-small")
else:  # two blocks of the base model's shape, with no weight left at a value that would hide a mistake
    torch.manual_seed(0)
    model = Dinov2Model(
        Dinov2Config(hidden_size=768, num_attention_heads=12, num_hidden_layers=2, image_size=518)
    )
    for weight in model.parameters():
        weight.data += 0.03 * torch.randn_like(weight)
    model.save_pretrained(folder / "weights")
outputs = {}
with torch.no_grad():
    for name, images in np.load(folder / "inputs.npz").items():
        states = model.eval()(
            torch.from_numpy(images).permute(0, 3, 1, 2), output_hidden_states=True
        ).hidden_states
        outputs[name] = torch.cat(
            [model.layernorm(states[i])[:, 1:] for i in (len(states) // 2, -1)], -1
        ).numpy()
np.savez(folder / "outputs.npz", **outputs)
