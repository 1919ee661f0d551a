# detectron2's Faster R-CNN R50-FPN 1x, which the default settings follow. docs/coco.md lists the differences.
model:
  weights: timm/resnet50.tv_in1k
train:
  empty_share: 0
  ignore_crowds: false
  images_per_pass: 2
