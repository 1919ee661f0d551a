"""The first stage's hooks, the chooser, and the checks on a custom method."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import frcnn as package
import own_methods
from detector_cases import method_gradients, scene_batch
from frcnn import InputError, Run
from frcnn.batches.batch import batch_spec
from frcnn.method import RPNOutputs
from frcnn.method.checks import check_method
from frcnn.method.create import create_method
from frcnn.model.features import as_features
from frcnn.model.first_stage import as_first_stage
from frcnn.model.rpn import RPN
from overrides import configured
from proposal import ProposalConfig
from proposal.layer import ProposalLayer
from small_runs import assert_same_run, frcnn, train_arguments

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def method_of(name, *overrides):
    return create_method(configured("demo", [f"method.name={name}", *overrides]), 4, seed=0)


@pytest.fixture(scope="module")
def batch():
    return scene_batch(configured())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("own_methods:Adapted", f"{{way: {way}}}") for way in ("replace", "in place", "twice")),
        ("own_methods:Watching", "{}"),
        ("own_methods:Extra", "{}"),
        ("atss:ATSS", "{}"),
        ("cascade_rpn:CascadeRPN", "{}"),
        ("cascade:Cascade", "{}"),
    ],
)
def test_the_sparse_gradient_is_plain_autodiffs_under_each_hook(batch, monkeypatch, name, options):
    monkeypatch.syspath_prepend(EXAMPLES)
    method = method_of(name, f"method.options={options}", "gradient.rule=exact")
    sparse = method_gradients(method, batch)[0]
    monkeypatch.setattr(RPN, "_with_sparse_gradient", lambda self, outputs, table: outputs)
    for weight, plain in method_gradients(method, batch)[0].items():
        np.testing.assert_allclose(sparse[weight], plain, atol=1e-4 * np.abs(plain).max(), err_msg=weight)
        assert plain.any() or not weight.startswith("method.adapter")


@pytest.mark.parametrize("implementation", ["py_func", "graph"])
def test_anchors_that_differ_by_image_give_what_each_image_would_alone(implementation):
    random = np.random.default_rng(0)
    corner = random.uniform(0, 60, (2, 30, 2))
    anchors = np.float32(np.concatenate([corner, corner + random.uniform(9, 30, corner.shape)], axis=-1))
    logits, deltas = (
        tf.constant(random.normal(0, 0.2, shape), tf.float32) for shape in ((2, 30), (2, 30, 4))
    )
    layer = ProposalLayer(ProposalConfig(12, 8), "exact", implementation)

    def outputs(rows, anchors):
        with tf.GradientTape() as tape:
            tape.watch(deltas)
            boxes = layer(
                logits[rows], deltas[rows], tf.constant(anchors), [[80, 80]] * len(logits[rows]), [20, 10]
            ).boxes
        return boxes.numpy(), tf.convert_to_tensor(tape.gradient(boxes, deltas))[rows].numpy()

    alone = [outputs(slice(i, i + 1), anchors[i]) for i in range(2)]
    for together, apart in zip(outputs(slice(0, 2), anchors), zip(*alone, strict=True), strict=True):
        np.testing.assert_allclose(together, np.concatenate(apart), atol=1e-4)


def test_boxes_without_anchors_are_proposed_as_they_are_with_the_gradient_of_the_identity():
    boxes = tf.constant([[[1.0, 2, 30, 40], [9, 9, 9, 20], [50, 40, 70, 90]]])
    with tf.GradientTape() as tape:
        tape.watch(boxes)
        rpn = as_first_stage(RPNOutputs([[3.0, 2, 1]], boxes=boxes), as_features([tf.zeros((1, 1, 1, 1))]))
        found = ProposalLayer(ProposalConfig(9, 2), "exact")(
            rpn.logits, rpn.deltas, rpn.anchors, [[80, 80]], rpn.level_sizes
        )
        total = tf.reduce_sum(found.boxes * [1, 2, 3, 4])
    np.testing.assert_allclose(found.boxes, [[[1, 2, 30, 40], [50, 40, 70, 80]]])
    np.testing.assert_allclose(
        tape.gradient(total, boxes), [[[1, 2, 3, 4], [0] * 4, [1, 2, 3, 0]]], atol=1e-5
    )


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (np.zeros((1, 3)), "must return"),
        (RPNOutputs(np.zeros((1, 3))), "either deltas"),
        ((np.zeros((1, 3)), np.zeros((1, 12))), r"not \(1, 3\) and \(1, 12\)"),
    ],
)
def test_a_wrong_result_of_score_anchors_is_named(outputs, message):
    with pytest.raises(InputError, match=message):
        as_first_stage(outputs, None)


def test_hooks_and_a_rule_see_the_image_and_the_choice(batch):
    own_methods.contexts.clear(), own_methods.Watching.seen.clear()
    rule = "gradient={rule: 'own_methods:rule_with_options', options: {factor: 3}}"
    _, tripled, recording = method_gradients(method_of("own_methods:Watching", rule), batch)
    seen, forward = list(own_methods.Watching.seen), recording.forward
    assert (seen[0], seen[3]) == (("score_anchors", True), ("predict", True))
    np.testing.assert_array_equal(forward.rpn.extras["sizes"], batch.sizes)
    for image, (context, (image_id, draw, _)) in enumerate(zip(own_methods.contexts, seen[1:3], strict=True)):
        assert image_id.encode() == forward.rpn.extras["ids"][image] == batch.image_ids[image]
        assert context.choice.notes == {"draw": draw} and context.candidates.rng.random() != draw
        candidates, rows = context.candidates, context.choice.rows
        np.testing.assert_array_equal(candidates.anchor_index[rows], context.proposals.anchor_index)
        np.testing.assert_array_equal(candidates.anchors, context.anchors[candidates.anchor_index])
        np.testing.assert_array_equal(
            context.proposals.logits, context.logits[context.proposals.anchor_index] / 2
        )
    plain = method_gradients(method_of("own_methods:Watching", "gradient.rule=exact"), batch)[1]
    np.testing.assert_allclose(tripled["head"].at_sources, 3 * plain["head"].at_sources, atol=1e-5)
    method_gradients(method_of("own_methods:Watching"), batch._replace(seeds=batch.seeds + 1))
    draws = [entry[1] for entry in own_methods.Watching.seen if len(entry) == 3]
    assert draws[:2] == draws[2:4] and len(set(draws)) == 4


def test_in_testing_the_chooser_runs_once_and_draws_by_the_image(trained_run, scenes):
    detector = package.load(trained_run, settings={"method.name": "own_methods:Watching"})
    own_methods.Watching.seen.clear()
    detector.detect([scenes / "val/1.png", scenes / "val/2.png", scenes / "val/1.png"])
    score, predict, _, first, second, again = own_methods.Watching.seen
    assert (score, predict) == (("score_anchors", False), ("predict", False))
    assert first == again != second and first[2] == 100


def test_a_chooser_that_answers_as_nms_has_its_recall(trained_run, tmp_path):
    few = {"test.post_nms_top_n": 2, "method.name": "own_methods:SameChoice"}
    metrics = package.evaluate(trained_run, out=tmp_path, settings=few)
    assert metrics["proposal_AR"] == Run(trained_run).metrics()["proposal_AR"]


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("Unused", [], "No loss has a gradient for Unused.spare"),
        ("Unused", ["method.options.trainable=false"], None),
        ("Counts", [], "The loss count has no gradient"),
        ("Counts", ["train.loss_weights.count=0"], None),
        ("Sizes", ["train.freeze=[backbone, neck, rpn]"], None),
        ("LearntBoxes", ["gradient.rule=exact"], None),
        (
            "LearntBoxes",
            ["gradient.rule=exact", "train.freeze=[rpn]"],
            "LearntBoxes.boxes takes the RPN's place",
        ),
        ("Adapted", ["method.options.way=replace", "train.freeze=[rpn]"], None),
        ("DrawsFromTensorFlow", [], r"draws from tf\.random"),
        ("DrawsFromKeras", [], "changes a variable that would not be saved"),
        ("WithState", [], None),
    ],
)
def test_a_method_that_would_train_nothing_or_not_resume_is_refused(name, overrides, message):
    method = method_of(f"own_methods:{name}", *overrides)
    if message is None:
        assert check_method(method, batch_spec(1)) is None
    else:
        with pytest.raises(InputError, match=message):
            check_method(method, batch_spec(1))


def test_a_weight_behind_a_closed_cut_is_named():
    with pytest.warns(UserWarning, match=r"LearntBoxes\.boxes WILL NOT BE TRAINED"):
        check_method(method_of("own_methods:LearntBoxes"), batch_spec(1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("KeepsAMeanInPython", {}, "KeepsAMeanInPython.mean changes during a step"),
        ("DrawsFromNumPy", {}, "draws from a global generator"),
        ("Misshapen", {"how": "smaller"}, "rows for anchors of shape"),
        ("Misshapen", {"how": "narrower"}, "takes maps of 32 channels, and was given [8]"),
        ("Misshapen", {"how": "labels"}, "must return Labels, each of shape (B, A)"),
    ],
)
def test_what_shows_only_in_a_step_is_refused_there(scenes, tmp_path, name, options, message):
    method = {"method.name": f"own_methods:{name}", "method.options": options}
    ended = frcnn(*train_arguments(scenes, tmp_path, method))
    assert ended.status == 2 and message in ended.err


@pytest.mark.slow
def test_dropout_and_a_running_mean_resume_to_the_same_bits_whatever_is_validated(scenes, tmp_path):
    settings = {"method.name": "own_methods:WithState", "train.checkpoint_every": 4}
    whole = tmp_path / "whole"
    assert frcnn(*train_arguments(scenes, whole, settings | {"train.evaluate_every": 5})).status == 0
    run = shutil.copytree(whole, tmp_path / "run", ignore=shutil.ignore_patterns("*05.npz", "*06.npz"))
    assert "Resuming from step 4" in frcnn(*train_arguments(scenes, run, settings)).out
    assert_same_run(run, whole)
    assert Run(run).checkpoints.weights()["method.mean.0"] != 1


def test_a_frozen_part_keeps_its_bits_and_a_callback_gets_options_and_the_end(trained_run, scenes, tmp_path):
    settings = {
        "train.freeze": "[backbone, rpn]",
        "train.weight_decay": 0.5,
        "train.init_from": trained_run,
        "train.callbacks": "[{name: 'own_methods:Ending', options: {name: end.txt}}]",
    }
    assert frcnn(*train_arguments(scenes, tmp_path, settings)).status == 0
    before, after = Run(trained_run).checkpoints.weights(), Run(tmp_path).checkpoints.weights()
    moved = {name.partition(".")[0] for name in before if (before[name] != after[name]).any()}
    assert moved == {"neck", "head"} and (tmp_path / "end.txt").read_text() == "6 9"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.freeze": "[backbone, neck, rpn, head]"}, "Every weight is frozen"),
        ({"train.freeze": "[backbone, neck, rpn]", "gradient.rule": "exact"}, "rule would train nothing"),
        ({"gradient.options.factor": 2, "gradient.rule": "exact"}, "options are for a rule of your own"),
        ({"gradient.rule": "own_methods:rule_with_options"}, "gradient.options do not fit"),
        ({"train.callbacks": "['own_methods:Ending']"}, "missing a required argument: 'name'"),
        ({"train.callbacks": "[{name: 'own_methods:Ending', option: {}}]"}, "train.callbacks.option"),
    ],
)
def test_settings_that_cannot_work_are_refused(scenes, tmp_path, settings, message):
    ended = frcnn(*train_arguments(scenes, tmp_path, settings))
    assert ended.status == 2 and message in ended.err
