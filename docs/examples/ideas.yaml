# The five examples of docs/ideas.md, against plain Faster R-CNN. Run with this folder on PYTHONPATH.
recipe: demo
settings:
  train.steps: 500
seeds: [0, 1, 2]
baseline: plain
arms:
  plain: {}
  giou: {method.name: "giou:GIoU"}
  soft_nms: {method.name: "soft_nms:SoftNMS", method.options: {sigma: 0.5}}
  cascade: {method.name: "cascade:Cascade"}
  towards_truth: {gradient.rule: "towards_truth:towards_truth"}
  stop_early: {train.callbacks: ["stop_early:StopEarly"]}
