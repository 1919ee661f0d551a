# Exploratory: the first round of variants. An arm's number is its strength. See ../protocols/people.md.
recipe: recorded/dinov2_cpu
settings:
  data: {root: coco_people, classes: [person]}
  train: {steps: 3000, clip_norm: 100}
  test: {head_passes: 1, vote_iou: null}
seeds: [0, 1, 2]
baseline: stop
arms:
  stop: {}
  stop_0.25: {train.loss_weights.rpn_box: 2.5}
  stop_1: {train.loss_weights.rpn_box: 4}
  dense_0.25: &dense
    method.name: frcnn.experiments.variants:Dense
    train.loss_weights.dense: 0.34
  dense_1: {<<: *dense, train.loss_weights.dense: 1.4}
  twice_0.25: &twice
    method.name: frcnn.experiments.variants:LookTwice
    gradient: {rule: exact, paths: [targets], losses: [refined], regions: foreground}
    gradient.scale: 0.3
  twice_1: {<<: *twice, gradient.scale: 1.2}
  whole_foreground_0.25: &whole
    gradient: {rule: exact, paths: [sampling, targets], losses: [head_class, head_box], regions: foreground}
    gradient.scale: 0.023
  whole_foreground_1: {<<: *whole, gradient.scale: 0.09}
  charge_0.25: &charge
    method.name: frcnn.experiments.variants:Charge
    gradient: {rule: exact, paths: [], losses: [charge]}
    gradient.scale: 0.028
  charge_1: {<<: *charge, gradient.scale: 0.11}
  mnc_0.25: &mnc
    method.name: frcnn.experiments.variants:Dense
    gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box], regions: foreground, clip: 0.004}
    gradient.scale: 0.05
    train.loss_weights.dense: 0.05
  mnc_1: {<<: *mnc, gradient.scale: 1.35, train.loss_weights.dense: 1.35}
evaluations:
  from10: {test.post_nms_top_n: 10}
  from30: {test.post_nms_top_n: 30}
secondary: [AP75, proposal_AR.10, proposal_AR.100, from10:AP, from30:AP]
