base: demo
model: {frozen_stages: 4, neck: single, channels: 8, anchor_sizes: [[24, 48]], head_width: 16, roi_size: 3}
train: {steps: 40, batch_size: 2, warmup_steps: 5, checkpoint_every: 38}
test: {max_detections: 10}
