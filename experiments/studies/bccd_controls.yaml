# Exploratory: scales, controls and the other paths, on BCCD's train and val splits. See ../protocols/bccd.md.
recipe: recorded/r18_fpn_cpu
settings:
  data.root: bccd
  train.steps: 400
  test: {head_passes: 1, vote_iou: null}
seeds: [0, 1, 2]
baseline: stop
arms:
  stop: {}
  other_stream: {train.sampling_stream: 1}  # the noise floor
  sampling_x0.1: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box], scale: 0.1}}
  sampling_x1: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box]}}
  sampling_x10: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box], scale: 10}}
  reversed: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box], scale: -1}}
  shuffled: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box], control: shuffled}}
  targets: {gradient: {rule: exact, paths: [targets], losses: [head_class, head_box]}}
  heavy_box_loss: {train.loss_weights.rpn_box: 28}  # as large a gradient as `targets`, by the RPN's own loss
  objectness: {gradient: {rule: exact, paths: [objectness], losses: [head_class, head_box]}}
  sampling_foreground: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box], regions: foreground}}
