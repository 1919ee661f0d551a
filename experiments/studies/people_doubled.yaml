# Exploratory: what twice the length adds, on the validation images. The shorter runs are those of people_gradient.
recipe: recorded/dinov2_cpu
settings:
  data: {root: coco_people, classes: [person]}
  model.precision: float32
  train: {steps: 9000, clip_norm: 100}
  test: {head_passes: 1, vote_iou: null}
seeds: [10, 11, 12]
baseline: stop
arms:
  stop: {}
  dense_joint: &best
    method.name: frcnn.experiments.variants:DenseJoint
    train.loss_weights.dense: 1.4
    gradient: {rule: exact, paths: [], losses: [head_class], scale: 0.86}
  stop_doubled: {train.steps: 18000}
  dense_joint_doubled: {<<: *best, train.steps: 18000}
secondary: [AP75, proposal_AR.100]
