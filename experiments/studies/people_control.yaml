# Confirmatory: the best variant against its control. Its runs are those of people_gradient. See ../protocols/people.md.
recipe: recorded/dinov2_cpu
settings:
  data: {root: coco_people, classes: [person]}
  model.precision: float32
  train: {steps: 9000, clip_norm: 100}
  test: {head_passes: 1, vote_iou: null}
seeds: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
baseline: dense_joint_stop
arms:
  dense_joint_stop: &control
    method.name: frcnn.experiments.variants:DenseJoint
    train.loss_weights.dense: 1.4
  dense_joint:
    <<: *control
    gradient: {rule: exact, paths: [], losses: [head_class], scale: 0.86}
planned: [dense_joint]
evaluations:
  test: {split: test}
  from10: {split: test, test.post_nms_top_n: 10}
  from30: {split: test, test.post_nms_top_n: 30}
  from100: {split: test, test.post_nms_top_n: 100}
metric: test:AP
margin: 0.01
secondary: [test:AP75, test:proposal_AR.10, test:proposal_AR.100, from10:AP, from30:AP, from100:AP, AP]
