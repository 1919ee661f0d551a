# ResNet-18 FPN for a small dataset, in a few minutes on a CPU.
model:
  backbone: resnet18
  weights: timm/resnet18.a1_in1k
  channels: 64
  anchor_sizes: [[16], [32], [64], [128], [256]]
  head_width: 512
proposals: {pre_nms_top_n: 1000, post_nms_top_n: 500}
train:
  steps: 1500
  batch_size: 1
  short_side: [288, 416]
  max_side: 640
  crop: [256, 320]
  pad_to: 64
  empty_share: 0.1
  regions_per_image: 128
  optimizer: adamw
  learning_rate: 0.0004
  weight_decay: 0.01
  clip_norm: 10
  warmup_steps: 50
  decay: cosine
  workers: 1
  checkpoint_every: 500
test: {short_side: 352, max_side: 512, post_nms_top_n: 300}
