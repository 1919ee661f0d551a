# Confirmatory: the best variant with a trained ResNet-18, on BCCD's test split. See ../protocols/people.md.
recipe: recorded/r18_fpn_cpu
settings:
  data: {root: bccd, train_split: trainval, val_split: test}
  train.clip_norm: 100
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
