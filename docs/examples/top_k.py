"""Is NMS needed for proposals? Take the best-scoring boxes, however much they overlap."""

import frcnn


class TopK(frcnn.Method):
    def choose_proposals(self, candidates, config, training):
        return (-candidates.logits).argsort()
