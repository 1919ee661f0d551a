data: {root: /data, train_split: train, val_split: val, classes: null, holdout: 
    0.2, holdout_seed: 0, split_by: picture, train_limit: null, val_limit: null, 
    merge_duplicates: true, pixel_range: null, bit_depth: null, 
    train_annotations: null, train_images: null, val_annotations: null, 
    val_images: null}
model:
  backbone: tiny
  weights: null
  last_stride: 32
  frozen_stages: 0
  dinov2_layers: [6, 12]
  norm_epsilon: 1e-05
  neck: single
  channels: 8
  neck_blocks: 0
  sided_channels: 0
  anchor_sizes:
  - [24.0, 48.0]
  anchor_ratios: [0.5, 1.0, 2.0]
  round_anchors: false
  anchor_stride: nominal
  roi_size: 3
  roi_samples: 1
  roi_aligned: true
  roi_canonical_size: 56.0
  roi_context: 0.0
  roi_summary: false
  head: mlp
  head_width: 16
  class_boxes: true
  precision: float32
method:
  name: null
  options: {}
proposals: {pre_nms_top_n: 200, post_nms_top_n: 100, iou_threshold: 0.7, 
    min_size: 0.0, backend: auto, implementation: py_func, source: null}
gradient:
  rule: released_rule:halved
  options: {}
  paths: [sampling, targets]
  losses: null
  regions: all
  scale: 1.0
  ramp_steps: 0
  clip: null
  control: none
cuts: {}
train:
  seed: 0
  batch_size: 2
  short_side: [128, 128]
  max_side: 192
  crop: null
  tile: null
  pad_to: 32
  stretch: false
  like_shapes: false
  flip: true
  empty_share: 1.0
  steps: 40
  epochs: 12.0
  init_from: null
  freeze: [backbone]
  anchors_per_image: 64
  anchor_positive_share: 0.5
  anchor_positive_iou: 0.7
  anchor_negative_iou: 0.3
  regions_per_image: 32
  region_positive_share: 0.5
  region_positive_iou: 0.5
  ignore_crowds: true
  sampling_stream: 0
  box_loss_beta: 0.0
  loss_weights: {rpn_objectness: 1.0, rpn_box: 1.0, head_class: 2.0, head_box: 
      1.0}
  optimizer: adamw
  learning_rate: 0.002
  backbone_rate: 1.0
  momentum: 0.9
  weight_decay: 0.01
  clip_norm: 10.0
  warmup_steps: 5
  decay: cosine
  decay_at: [0.6666666666666666, 0.8888888888888888]
  feature_cache: null
  feature_cache_gb: 20.0
  mirror_features: false
  devices: 1
  images_per_pass: null
  workers: 1
  deterministic: false
  log_every: 1
  checkpoint_every: 38
  keep_checkpoints: 3
  evaluate_every: null
  callbacks: []
test: {short_side: 128, max_side: 192, stretch: false, tile: null, pre_nms_top_n: 
    300, post_nms_top_n: 100, head_passes: 2, flip: false, min_score: 0.05, 
    iou_threshold: 0.5, vote_iou: 0.6, max_detections: 10, scorer: hotcoco}
