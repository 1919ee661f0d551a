# Exploratory: can the gradient through proposals stand in for the RPN's box loss? See ../protocols/bccd.md.
recipe: recorded/r18_fpn_cpu
settings:
  data.root: bccd
  train.steps: 400
  train.loss_weights.rpn_box: 0
  test: {head_passes: 1, vote_iou: null}
seeds: [0, 1, 2]
baseline: stop
arms:
  stop: {}
  sampling: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box]}}
  sampling_and_targets: {gradient: {rule: exact, paths: [sampling, targets], losses: [head_class, head_box]}}
