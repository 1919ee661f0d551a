# r18_fpn_cpu as the recorded studies ran it. Do not change it.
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
  flip: true
  short_side: [256, 352]
  max_side: 512
  crop: [320, 384]
  pad_to: 32
  empty_share: 0.1
  regions_per_image: 96
  region_positive_share: 0.33
  loss_weights: {rpn_objectness: 2, rpn_box: 2}
  optimizer: adamw
  learning_rate: 0.0004
  backbone_rate: 0.5
  weight_decay: 0.01
  clip_norm: 10
  warmup_steps: 50
  decay: cosine
  workers: 1
  checkpoint_every: 500
test:
  short_side: 336
  max_side: 512
  post_nms_top_n: 300
  head_passes: 2
  iou_threshold: 0.45
  vote_iou: 0.6
