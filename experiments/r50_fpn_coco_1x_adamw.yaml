# R50-FPN 1x with the optimizer that MMDetection pairs with "ResNet strikes back" (a1) weights. See docs/coco.md.
#
#     frcnn train r50_fpn_coco_1x_adamw --data coco/ --set train.devices=8
#
# NOT TRAINED IN FULL. It has as many steps as its base. MMDetection reports 40.8 AP for this pairing.
base: r50_fpn_coco_1x
model: {weights: timm/resnet50.a1_in1k}
train:
  optimizer: adamw
  learning_rate: 0.0002
  weight_decay: 0.05
  warmup_steps: 500
  decay_at: [0.6666666666666666, 0.9166666666666666]
  like_shapes: true
