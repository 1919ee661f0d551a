# Confirmatory: the offsets of the bins against their control. Its runs are those of voc_gradient.
recipe: study_cpu
settings:
  data: {root: voc07, train_split: train, val_split: val}
  model.precision: float32
  train.clip_norm: 100
seeds: [30, 31, 32, 33, 34, 35]
baseline: bins_detached
arms:
  bins: &bins
    method.name: frcnn.experiments.variants:BinOffsets
  bins_detached: {<<: *bins, method.options.detached: true}
planned: [bins]
metric: AP
margin: 0.01
secondary: [VOC_11point, AP75, proposal_AR.100]
