"""The proposal layer and its exact rule in PyTorch's autograd. TensorFlow is never imported."""

import numpy as np
import torch

import proposal


class Propose(torch.autograd.Function):
    """One image's logits (A,) and deltas (A, 4) to its proposals' boxes (R, 4) and logits (R,)."""

    @staticmethod
    def forward(ctx, logits, deltas, anchors, image_size, config):
        arrays = [x.detach().cpu().numpy().copy() for x in (logits, deltas, anchors)]
        found = proposal.propose(*arrays, image_size, config)
        ctx.seen = proposal.RuleContext(*arrays, image_size, (len(anchors),), found)
        return logits.new_tensor(found.boxes), logits.new_tensor(found.logits)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, d_boxes, d_logits):
        gradients = proposal.exact_rule(ctx.seen, d_boxes.cpu().numpy(), d_logits.cpu().numpy())
        return *map(d_boxes.new_tensor, gradients), None, None, None


if __name__ == "__main__":
    anchors = torch.tensor([[10.0, 10, 30, 30], [60, 60, 90, 90]])
    logits, deltas = torch.tensor([1.0, 0.0]), torch.zeros(2, 4, requires_grad=True)
    truth, optimizer = torch.tensor([14.0, 8, 40, 36]), torch.optim.SGD([deltas], lr=5e-4)
    for _ in range(200):
        boxes, _ = Propose.apply(logits, deltas, anchors, (100, 100), proposal.ProposalConfig())
        optimizer.zero_grad()
        (boxes[0] - truth).square().sum().mul(0.5).backward()
        optimizer.step()
    print("The best proposal has moved to", np.round(boxes[0].tolist(), 2).tolist())
