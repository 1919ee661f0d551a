"""Choose proposals by Soft-NMS (Bodla et al., 2017): an overlap lowers a score, and removes no box."""

import numpy as np

import frcnn
from proposal.boxes import iou


class SoftNMS(frcnn.Method):
    def __init__(self, sigma=0.5):
        super().__init__()
        self.sigma = sigma

    def choose_proposals(self, candidates, config, training):
        log_scores, rows = -np.logaddexp(0, -candidates.logits), []
        for _ in range(min(config.post_nms_top_n, len(log_scores))):
            best = log_scores.argmax()
            rows.append(best)
            log_scores -= iou(candidates.boxes[[best]], candidates.boxes)[0] ** 2 / self.sigma
            log_scores[best] = -np.inf
        return rows
