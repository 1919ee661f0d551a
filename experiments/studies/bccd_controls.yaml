# Exploratory: scales, controls and the other paths, on BCCD's train and val splits. See ../protocols/bccd.md.
recipe: r18_fpn_cpu
settings:
  data.root: bccd
  train.steps: 400
  test: {head_passes: 1, vote_iou: null}
seeds: [0, 1, 2]
baseline: stop
arms:
  stop: {}
  other_stream: {train.sampling_stream: 1}  # the noise floor
  sampling_x0.1: {gradient.rule: exact, gradient.scale: 0.1}
  sampling_x1: {gradient.rule: exact}
  sampling_x10: {gradient.rule: exact, gradient.scale: 10}
  reversed: {gradient.rule: exact, gradient.scale: -1}
  shuffled: {gradient.rule: exact, gradient.control: shuffled}
  targets: {gradient.rule: exact, gradient.paths: [targets]}
  heavy_box_loss: {train.loss_weights.rpn_box: 28}  # as large a gradient as `targets`, by the RPN's own loss
  objectness: {gradient.rule: exact, gradient.paths: [objectness]}
  sampling_foreground: {gradient.rule: exact, gradient.regions: foreground}
