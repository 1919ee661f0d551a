# ResNet-18 FPN for a small dataset, in a few minutes on a CPU.
model:
  backbone: resnet18
  weights: timm/resnet18.a1_in1k
  frozen_stages: 5
  channels: 64
  anchor_sizes: [[16], [32], [64], [128], [256]]
  roi_canonical_size: 112
  head_width: 512
proposals: {pre_nms_top_n: 1000, post_nms_top_n: 500}
train:
  steps: 2500
  batch_size: 1
  short_side: [256, 416]
  max_side: 640
  crop: [320, 384]
  pad_to: 64
  empty_share: 0.2
  regions_per_image: 128
  loss_weights: {rpn_objectness: 4, rpn_box: 4, head_box: 0.5}
  optimizer: adamw
  learning_rate: 0.0006
  weight_decay: 0.01
  clip_norm: 10
  warmup_steps: 50
  decay: cosine
  workers: 1
  checkpoint_every: 500
test: {short_side: 384, max_side: 576, post_nms_top_n: 300, head_passes: 2}
