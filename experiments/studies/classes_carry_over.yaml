# Confirmatory: the best variant with all 80 classes, on the test images of COCO's people. See ../protocols/people.md.
recipe: recorded/dinov2_cpu
settings:
  data: {root: coco_people, val_split: test}
  model.precision: float32
  train: {steps: 9000, clip_norm: 100}
  test: {head_passes: 1, vote_iou: null}
seeds: [10, 11, 12, 13, 14]
baseline: stop
arms:
  stop: {}
  dense_joint:
    method.name: frcnn.experiments.variants:DenseJoint
    train.loss_weights.dense: 1.4
    gradient: {rule: exact, paths: [], losses: [head_class], scale: 0.86}
planned: [dense_joint]
margin: 0.01
secondary: [AP75, proposal_AR.10, proposal_AR.100]
