# Confirmatory: random signs against the whole derivative. Its runs are those of voc_gradient.
recipe: study_cpu
settings:
  data: {root: voc07, train_split: train, val_split: val}
  model.precision: float32
  train.clip_norm: 100
seeds: [30, 31, 32, 33, 34, 35]
baseline: whole
arms:
  whole: &whole
    gradient.rule: exact
    gradient.paths: [sampling, targets]
  random_sign: {<<: *whole, gradient.control: random_sign}
planned: [random_sign]
metric: AP
margin: 0.01
secondary: [VOC_11point, AP75, proposal_AR.100]
