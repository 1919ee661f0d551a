# The defaults of torchvision's fasterrcnn_resnet50_fpn, where they differ from ours.
model:
  round_anchors: true
  anchor_stride: fitted
  roi_aligned: false
proposals:
  post_nms_top_n: 2000
  min_size: 0.001
train:
  short_side: [800, 800]
  ignore_crowds: false
  box_loss_beta: 0.1111111111111111
  images_per_pass: 2
