# Confirmatory: does the gradient through proposals change AP on BCCD's test split? See ../protocols/bccd.md.
recipe: recorded/r18_fpn_cpu
settings:
  data: {root: bccd, train_split: trainval, val_split: test}
  train.steps: 400
  test: {head_passes: 1, vote_iou: null}
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
baseline: stop
arms:
  stop: {}
  sampling: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box]}}
  sampling_and_targets: {gradient: {rule: exact, paths: [sampling, targets], losses: [head_class, head_box]}}
planned: [sampling, sampling_and_targets]
