# dinov2_cpu as the recorded studies ran it. Do not change it.
model:
  backbone: dinov2_small
  weights: facebook/dinov2-small
  dinov2_layers: [4, 8, 12]
  frozen_stages: 5
  neck: simple
  channels: 64
  anchor_sizes: [[16, 32], [64, 112], [192, 320]]
  roi_canonical_size: 128
  roi_samples: 1
  roi_context: 0.15
  roi_summary: true
  head_width: 256
  class_boxes: false
  precision: auto
proposals: {pre_nms_top_n: 500, post_nms_top_n: 300}
train:
  steps: null
  epochs: 10
  batch_size: 1
  flip: true
  short_side: [480, 480]
  max_side: 640
  stretch: true
  feature_cache: auto
  mirror_features: true
  empty_share: 0.1
  anchor_positive_iou: 0.5
  anchor_negative_iou: 0.4
  regions_per_image: 128
  region_positive_share: 0.5
  loss_weights: {rpn_objectness: 2, rpn_box: 2, head_box: 2}
  optimizer: adamw
  learning_rate: 0.0007
  weight_decay: 0.05
  clip_norm: 10
  warmup_steps: 100
  decay: cosine
  workers: 2
  checkpoint_every: 2000
test:
  short_side: 480
  max_side: 640
  stretch: true
  pre_nms_top_n: 500
  post_nms_top_n: 200
  head_passes: 2
  min_score: 0.02
  vote_iou: 0.6
