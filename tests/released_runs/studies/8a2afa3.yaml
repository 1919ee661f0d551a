recipe: tiny.yaml
settings: {model.frozen_stages: 0, train.freeze: [backbone]}
seeds: [0]
arms:
  stop: {}
  mine: {gradient.rule: "released_rule:halved"}
evaluations:
  test: {split: test}
