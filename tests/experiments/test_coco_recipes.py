import math

import pytest

from dataset_files import load_scored
from frcnn.method.create import create_method
from frcnn.method.objective import Objective
from frcnn.runs.initialize import initialize
from frcnn.training.cluster import Cluster
from frcnn.training.feed import Feed
from frcnn.training.step import Trainer
from overrides import configured


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["r50_fpn_coco_1x", "r50_c4_coco_1x"])
def test_the_coco_recipes_take_a_step_at_full_resolution(recipe, real_data):
    few = ["train.batch_size=1", "train.regions_per_image=64"]  # C4 runs a ResNet stage on every region
    config = configured(recipe, [f"data.root={real_data / 'coco'}", *few])
    split, cluster = load_scored(config.data, "val", None), Cluster(1)
    method = create_method(config, len(split.classes))
    initialize(method.detector, split.classes, config)
    trainer = Trainer(Objective(method), config.train, cluster)
    passes = list(Feed(split.examples, config.train, cluster, 1, 0).next_step())
    assert min(passes[0][0].sizes[0]) >= 640
    lines = []
    for _ in range(2):
        lines.append(trainer.step(passes, 0).line)
    # The anchors are the same both times. The head's regions are not, since the proposals have moved.
    before, after = (line["rpn_objectness"] + line["rpn_box"] for line in lines)
    assert after < before and math.isfinite(lines[1]["loss"])
