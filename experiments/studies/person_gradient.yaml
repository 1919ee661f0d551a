# Does the sampling path change AP on a small sample of COCO's people? See ../protocols/bccd.md.
recipe: recorded/r18_fpn_cpu
settings:
  data: {root: coco_sample, classes: [person]}
  model.frozen_stages: 5
  train.steps: 900
  test: {head_passes: 1, vote_iou: null}
seeds: [0, 1, 2, 3, 4]
baseline: stop
arms:
  stop: {}
  sampling: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box]}}
planned: [sampling]
