# Sparse R-CNN on the demo's scenes. Run with this folder on PYTHONPATH.
base: demo
method: {name: "sparse_rcnn:SparseRCNN"}
proposals: {post_nms_top_n: 16}
gradient: {rule: exact}  # the learnt boxes are trained through the proposal layer
train: {learning_rate: 0.001}
test: {post_nms_top_n: 16, head_passes: 1, vote_iou: null}
