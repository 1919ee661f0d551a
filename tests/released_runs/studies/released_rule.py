from proposal.layer import exact_rule


def halved(context, d_boxes, d_logits):
    return exact_rule(context, d_boxes / 2, d_logits / 2)
