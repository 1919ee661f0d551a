# Exploratory: what does a gradient add to the control? Every arm has the dense loss. See ../protocols/people.md.
recipe: recorded/dinov2_cpu
settings:
  data: {root: coco_people, classes: [person]}
  model.precision: float32
  method.name: frcnn.experiments.variants:Dense
  train: {steps: 3000, clip_norm: 100, loss_weights.dense: 1.4}
  test: {head_passes: 1, vote_iou: null}
seeds: [0, 1, 2]
baseline: dense_1
arms:
  dense_1: {}
  dense_2: {train.loss_weights.dense: 2.8}
  dense_4: {train.loss_weights.dense: 5.6}
  mnc_4:
    gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box], regions: foreground, clip: 0.004, scale: 5.6}
    train.loss_weights.dense: 5.6
  dense_pull:
    gradient: {rule: "frcnn.experiments.variants:pull", paths: [sampling], losses: [head_class], scale: 0.36}
  dense_true_units:
    method.name: frcnn.experiments.variants:DenseTrueUnits
    gradient: {rule: exact, paths: [sampling, targets], losses: [head_class, head_box], regions: foreground, scale: 0.093}
  dense_charge:
    method.name: frcnn.experiments.variants:DenseCharge
    gradient: {rule: exact, paths: [], losses: [charge], scale: 0.11}
  dense_joint:
    method.name: frcnn.experiments.variants:DenseJoint
    gradient: {rule: exact, paths: [], losses: [head_class], scale: 0.86}
  dense_worth:
    method.name: frcnn.experiments.variants:DenseWorth
    gradient: {rule: exact, paths: [], losses: [ranking], scale: 0.55}
evaluations:
  from10: {test.post_nms_top_n: 10}
  from30: {test.post_nms_top_n: 30}
secondary: [AP75, proposal_AR.10, proposal_AR.100, from10:AP, from30:AP]
