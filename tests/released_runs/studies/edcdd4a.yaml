recipe: tiny.yaml
seeds: [0]
arms:
  half: {gradient.rule: exact}
  dense_joint:
    method.name: frcnn.experiments.third_round:DenseJoint
    train.loss_weights.dense: 1.4
    gradient: {rule: exact, paths: [targets], losses: [head_class], scale: 0.86}
evaluations:
  few: {test.post_nms_top_n: 10}
