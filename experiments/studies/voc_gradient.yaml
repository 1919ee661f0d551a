# Confirmatory: the whole derivative, its random signs, and the screen's best form, on VOC 2007. See ../protocols/voc.md.
recipe: study_cpu
settings:
  data: {root: voc07, train_split: train, val_split: val}
  model.precision: float32
  train.clip_norm: 100
seeds: [30, 31, 32, 33, 34, 35]
baseline: stop
arms:
  stop: {}
  whole: &whole
    gradient.rule: exact
    gradient.paths: [sampling, targets]
  whole_weak: {<<: *whole, gradient.scale: 0.09}
  random_sign: {<<: *whole, gradient.control: random_sign}
  bins: &bins
    method.name: frcnn.experiments.variants:BinOffsets
  bins_detached: {<<: *bins, method.options.detached: true}
planned: [whole, whole_weak, random_sign, bins, bins_detached]
metric: AP
margin: 0.01
secondary: [VOC_11point, AP75, proposal_AR.100]
