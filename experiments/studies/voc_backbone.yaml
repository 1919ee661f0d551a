# Confirmatory: the whole derivative on VOC 2007, with a ResNet-18 that learns. See ../protocols/voc.md.
recipe: recorded/r18_fpn_cpu
settings:
  data: {root: voc07, train_split: train, val_split: val}
  model.precision: float32
  train: {steps: 10000, clip_norm: 100}
  test: {head_passes: 1, vote_iou: null}
seeds: [40, 41, 42, 43, 44]
baseline: stop
arms:
  stop: {}
  whole: &whole
    gradient.rule: exact
    gradient.paths: [sampling, targets]
  whole_weak: {<<: *whole, gradient.scale: 0.04}
planned: [whole, whole_weak]
metric: AP
margin: 0.01
secondary: [VOC_11point, AP75, proposal_AR.100]
