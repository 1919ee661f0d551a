# NOT RUN. The confirmatory comparisons of bccd_gradient, on all of COCO with the 1x recipe.
# ../results/README.md estimates the cost.
recipe: r50_fpn_coco_1x_adamw
settings:
  data.root: coco
seeds: [0, 1, 2, 3, 4]
baseline: stop
arms:
  stop: {}
  sampling: {gradient.rule: exact}
  sampling_and_targets: {gradient.rule: exact, gradient.paths: [sampling, targets]}
planned: [sampling, sampling_and_targets]
