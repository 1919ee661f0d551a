# Does the gradient through proposals help a short demo run? Needs no download.
recipe: demo
settings:
  train.steps: 500
seeds: [0, 1, 2, 3, 4]
baseline: stop
arms:
  stop: {}
  sampling: {gradient: {rule: exact, paths: [sampling], losses: [head_class, head_box]}}
  sampling_and_targets: {gradient: {rule: exact, paths: [sampling, targets], losses: [head_class, head_box]}}
planned: [sampling, sampling_and_targets]
