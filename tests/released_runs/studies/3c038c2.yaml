recipe: tiny.yaml
seeds: [0]
baseline: stop
arms:
  stop: {}
  half: {gradient.rule: exact}
