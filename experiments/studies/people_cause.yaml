# Exploratory: the runs on which the cause of the harm is diagnosed. See ../protocols/people.md.
recipe: recorded/dinov2_cpu
settings:
  data: {root: coco_people, classes: [person]}
  train: {steps: 3000, clip_norm: 100, checkpoint_every: 500, keep_checkpoints: 6}
  test: {head_passes: 1, vote_iou: null}
seeds: [0, 1, 2]
baseline: stop
arms:
  stop: {}
  sampling: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box]}}
  sampling_foreground: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box], regions: foreground}}
  whole: {gradient: {rule: exact, paths: [sampling, targets], losses: [head_class, head_box]}}
secondary: [AP50, AP75, proposal_recall.100, proposal_AR.100]
