# NOT RUN. The comparisons of people_gradient, on all of COCO with the 1x recipe. ../results/README.md estimates the cost.
recipe: r50_fpn_coco_1x_adamw
settings:
  data.root: coco
seeds: [0, 1, 2, 3, 4]
baseline: stop
arms:
  stop: {}
  sampling: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box]}}  # half of the derivative
  sampling_and_targets: {gradient: {rule: exact, paths: [sampling, targets], losses: [head_class, head_box]}}  # the whole
  dense_joint_stop: &control
    method.name: frcnn.experiments.variants:DenseJoint
    train.loss_weights.dense: 0.7  # half of people_gradient's, as the weight of the RPN's box loss is
  dense_joint:
    <<: *control
    gradient: {rule: exact, paths: [], losses: [head_class], scale: 0.86}
planned: [sampling_and_targets, dense_joint_stop, dense_joint]
evaluations:
  from10: {test.post_nms_top_n: 10}
  from30: {test.post_nms_top_n: 30}
  from100: {test.post_nms_top_n: 100}
secondary: [AP75, proposal_AR.10, proposal_AR.100, from10:AP, from30:AP, from100:AP]
