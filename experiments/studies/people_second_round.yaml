# Exploratory: the second round of variants. An arm's number is its strength. See ../protocols/people.md.
recipe: recorded/dinov2_cpu
settings:
  data: {root: coco_people, classes: [person]}
  train: {steps: 3000, clip_norm: 100}
  test: {head_passes: 1, vote_iou: null}
seeds: [0, 1, 2]
baseline: stop
arms:
  stop: {}
  objectness_0.25: {train.loss_weights.rpn_objectness: 5.2}
  objectness_1: {train.loss_weights.rpn_objectness: 14.7}
  pull_0.25: &pull
    gradient: {rule: "frcnn.experiments.variants:pull", paths: [sampling], losses: [head_class]}
    gradient.scale: 0.089
  pull_1: {<<: *pull, gradient.scale: 0.36}
  true_units_stop: &true_units
    method.name: frcnn.experiments.variants:TrueUnits
  true_units_1:
    <<: *true_units
    gradient: {rule: exact, paths: [sampling, targets], losses: [head_class, head_box], regions: foreground, scale: 0.093}
  true_units_full:
    <<: *true_units
    gradient: {rule: exact, paths: [sampling, targets], losses: [head_class, head_box]}
  joint_stop: &joint
    method.name: frcnn.experiments.variants:Joint
  joint_0.25: &live_joint
    <<: *joint
    gradient: {rule: exact, paths: [], losses: [head_class]}
    gradient.scale: 0.86
  joint_1: {<<: *live_joint, gradient.scale: 3.4}
  overlap_0.25: &overlap
    method.name: frcnn.experiments.variants:Overlap
    train.loss_weights.ranking: 0.58
  overlap_1: {<<: *overlap, train.loss_weights.ranking: 2.3}
  worth_0.25: &worth
    method.name: frcnn.experiments.variants:Worth
    gradient: {rule: exact, paths: [], losses: [ranking]}
    gradient.scale: 0.55
  worth_1: {<<: *worth, gradient.scale: 2.2}
evaluations:
  from10: {test.post_nms_top_n: 10}
  from30: {test.post_nms_top_n: 30}
secondary: [AP75, proposal_AR.10, proposal_AR.100, from10:AP, from30:AP]
