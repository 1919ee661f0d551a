"""`explain`: who gets a gradient, and what blocks the rest."""

import contextlib
import json
import linecache
import site

import keras
import numpy as np
import pytest
import scipy.linalg
import tensorflow as tf

from layer_cases import CONFIG, loss, rpn_outputs
from proposal.gradients import custom_gradient, explain, py_op, straight_through, surrogate
from proposal.layer import ProposalLayer


def blamed(finding):
    """Each blocker's type, and the comment on the line that it names."""
    return [
        (b.op_type, linecache.getline(b.file, b.line).partition("# ")[2].strip()) for b in finding.blockers
    ]


def numpy_sin(x):
    return tf.ensure_shape(tf.numpy_function(np.sin, [x], tf.float32), x.shape)  # here


def stopped(x):
    return tf.stop_gradient(x)  # here


def truncated(x):
    whole = tf.cast(x, tf.int32)  # here
    return tf.cast(whole, tf.float32)


def rounded(x):
    return tf.round(x)  # here


def compared(x):
    return tf.where(x > 1, 1.0, 2.0)  # here


def left_out(x):
    return custom_gradient(lambda v: (2 * v, lambda upstream: None))(x)  # here


def leaves_tensorflow(x):
    return tf.ensure_shape(tf.py_function(lambda v: np.sin(v.numpy()), [x], tf.float32), x.shape)  # here


@pytest.fixture
def w():
    return tf.Variable([0.5, 1.5], name="w")


def test_live_zero_missing_and_unused(w):
    dead, blocked, unused, shape_only = (tf.Variable([-1.0, -2.0]) for _ in range(4))

    def loss_fn():
        return tf.reduce_sum(w * [3, 4] + tf.nn.relu(dead) + stopped(blocked) + tf.ones_like(shape_only))

    report = explain(loss_fn, {"w": w, "dead": dead, "b": blocked, "unused": unused, "shape": shape_only})
    assert [(f.status, f.norm, f.depends, len(f.blockers)) for f in report] == [
        ("live", 5, True, 0),
        ("zero", 0, True, 0),
        ("missing", None, True, 1),
        ("missing", None, False, 0),
        ("missing", None, False, 0),
    ]
    assert f"b: missing\n    blocked by StopGradient at {__file__}:{report['b'].blockers[0].line} " in str(
        report
    )
    assert "unused: missing; the loss does not depend on it" in str(report)
    assert json.loads(json.dumps(report.as_dicts()))[2]["blockers"][0]["op_type"] == "StopGradient"


@pytest.mark.parametrize(
    ("block", "op_type"),
    [
        (numpy_sin, "PyFunc"),
        (stopped, "StopGradient"),
        (truncated, "Cast"),
        (rounded, "Round"),
        (compared, "Greater"),
        (left_out, "IdentityN"),
        (leaves_tensorflow, "EagerPyFunc"),
    ],
)
def test_names_the_op_and_the_line_also_in_nested_functions(w, block, op_type):
    nested = tf.function(lambda x: tf.function(block)(x) + 1)
    for fn in (block, nested):
        (finding,) = explain(lambda fn=fn: tf.reduce_sum(fn(2 * w)), [w])
        assert finding.status != "live"
        assert blamed(finding) == [(op_type, "here")]


@pytest.mark.parametrize(
    "flow",
    [
        lambda fn, x: tf.cond(tf.size(x) > 0, lambda: fn(x), lambda: 2 * fn(x)),
        lambda fn, x: tf.switch_case(tf.size(x) - 2, [lambda: fn(x), lambda: tf.ones(2)]),
        lambda fn, x: tf.map_fn(fn, x),
        lambda fn, x: tf.while_loop(
            lambda i, *_: i < 2, lambda i, a, b: (i + 1, fn(x), a), (0, [0.0, 0.0] * tf.ones(2), tf.ones(2))
        )[2],
    ],
    ids=["cond", "case", "map_fn", "while_loop"],
)
def test_sees_into_control_flow(w, flow):
    (finding,) = explain(tf.function(lambda: flow(rounded, w), autograph=False), [w])
    assert blamed(finding) == [("Round", "here")]
    assert finding.status == "missing" or "false zero" in finding.note
    (finding,) = explain(lambda: flow(tf.square, w), [w])
    assert (finding.status, finding.blockers, finding.note) == ("live", (), "")


def test_one_function_called_twice_keeps_its_callers_apart(w):
    other, both = tf.Variable([1.0, 2.0]), tf.function(lambda a, b: (a, rounded(b)))
    report = explain(lambda: both(w, other)[0] + both(w, w)[0], [w, other])
    assert [(f.status != "live", f.depends, f.blockers) for f in report] == [
        (False, True, ()),
        (True, False, ()),
    ]


def test_comparisons_are_listed_last(w):
    assert [b.op_type for b in explain(lambda: compared(w) + stopped(w), [w])[0].blockers] == [
        "StopGradient",
        "Greater",
    ]


def test_a_live_variable_may_still_have_a_blocked_path(w):
    report = explain(lambda: numpy_sin(w) + w, w)
    assert (report["w"].status, blamed(report[0])) == ("live", [("PyFunc", "here")])
    assert "another path is blocked by PyFunc" in str(report)


@pytest.mark.parametrize(
    "fn",
    [
        straight_through(rounded),
        surrogate(numpy_sin, tf.sin),
        py_op(np.copy, tf.float32, lambda inputs, outputs, upstream: upstream),
        lambda x: tf.py_function(tf.square, [x], tf.float32),
    ],
)
def test_an_op_with_a_rule_is_not_blamed(w, fn):
    assert explain(lambda: fn(w), [w])[0].blockers == ()
    assert blamed(explain(lambda: stopped(fn(w)), [w])[0]) == [("StopGradient", "here")]


def test_tells_py_functions_false_zeros_from_true_ones(w):
    (false,) = explain(lambda: leaves_tensorflow(w), [w])
    (true,) = explain(lambda: tf.py_function(lambda x: 0 * x, [w], tf.float32), [w])
    assert (false.status, false.open_path, true.status, true.open_path) == ("zero", False, "zero", True)
    assert "false zero" in str(false) and "false zero" not in str(true)


def test_a_backward_pass_that_crashes_is_explained(w):
    b = tf.Variable(1.0)
    report = explain(lambda: leaves_tensorflow(tf.reshape(w, [2, 1])) + b, [w, b])
    assert [f.status for f in report] == ["missing", "live"]
    assert blamed(report[0]) == [("EagerPyFunc", "here")]
    assert "the backward pass raises InvalidArgumentError" in report[0].note


def test_says_when_it_cannot_tell(w):
    (untraceable,) = explain(lambda: tf.constant(w.numpy().sum()), [w])
    assert (untraceable.status, untraceable.depends) == ("missing", None)
    assert "cannot tell" in untraceable.note and __file__ in untraceable.note
    switch = tf.Variable(False)

    def branches():
        return 2 * w if switch else tf.ones(2)

    assert "cannot tell why" in explain(branches, [w])[0].note


def test_keras_variables_sparse_gradients_and_frozen_layers():
    table, frozen = keras.layers.Embedding(5, 2, name="table"), keras.layers.Dense(1, trainable=False)

    class Rounder(keras.layers.Layer):
        def call(self, x):
            return keras.ops.round(x)  # here

    first = keras.layers.Dense(2, use_bias=False)
    model = keras.Sequential([keras.Input((2,)), first, Rounder(), frozen])
    table.build()
    report = explain(
        lambda: tf.reduce_sum(table(tf.constant([1, 1]))) + model(tf.ones((1, 2))),
        [table.embeddings, first.kernel, frozen.bias],
    )
    assert report["table/embeddings"].norm == pytest.approx(8**0.5)
    assert blamed(report[1]) == [("Round", "here")]
    assert report[2].note == "it is not trainable"
    constant = tf.Variable(1.0, trainable=False, name="c")
    assert str(explain(lambda: 2 * constant, [constant])) == "c: missing; it is not trainable"


@pytest.mark.parametrize(("implementation", "op_type"), [("py_func", "PyFunc"), ("graph", "StopGradient")])
def test_a_block_in_the_proposal_layer_names_the_callers_line(implementation, op_type):
    logits, deltas, anchors, sizes = rpn_outputs()
    variables = [tf.Variable(logits), tf.Variable(deltas)]

    def loss_fn(rule):
        layer = ProposalLayer(CONFIG, rule, implementation)
        return lambda: loss(layer(*variables, anchors, sizes))  # here

    for finding in explain(loss_fn("stop"), variables):
        assert (finding.status, finding.note, blamed(finding)) == ("missing", "", [(op_type, "here")])
    for finding in explain(loss_fn("exact"), variables):
        assert finding.status == "live" and "PyFunc" not in str(finding)


def test_leaves_a_traced_function_as_it_was(w):
    fn = tf.function(lambda: tf.sin(rounded(w)) * w)
    explain(fn, [w])
    graph = fn.get_concrete_function().graph
    assert "Cos" not in {op.type for op in graph.get_operations()}
    assert tf.function(lambda: explain(fn, [w])[0].status)() == b"live"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda w: (w * w, [w]), "must be a function"),
        (lambda w: (lambda: w * w, [w * 1]), "takes variables, but got EagerTensor"),
        (lambda w: (lambda: w * w, []), "no variables"),
        (lambda w: (lambda: {"loss": w * w}, [w]), "one tensor, but returned dict"),
    ],
)
def test_bad_arguments_are_named(w, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explain(*arguments(w))


@pytest.mark.parametrize(
    "call",
    [
        lambda fn: tf.numpy_function(fn, [], tf.float32),  # here
        lambda fn: tf.py_function(fn, [], tf.float32),  # here
        lambda fn: py_op(lambda x: fn(), tf.float32, lambda i, o, up: None)(1.0),  # here
        lambda fn: tf.function(lambda: tf.numpy_function(fn, [], tf.float32, stateful=False))(),  # here
    ],
)
def test_finds_a_variable_that_python_code_reads(w, call):
    weight, unused, frozen = keras.Variable(2.0), tf.Variable(1.0), tf.Variable(1.0, trainable=False)

    def loss_fn():
        return call(lambda: w.numpy().sum() * weight.numpy() * frozen.numpy()) + w

    report = explain(loss_fn, [w, weight, unused, frozen])
    assert [(f.status, f.depends) for f in report] == [
        ("live", True),
        ("missing", True),
        ("missing", False),
        ("missing", None),
    ]
    for finding in list(report)[:2]:
        assert [line for _, line in blamed(finding)] == ["here"]
        assert "pass it as an argument" in str(finding)


def test_python_code_that_did_not_run_may_read_anything(w):
    def loss_fn():
        read = lambda: tf.numpy_function(w.numpy, [], tf.float32)  # noqa: E731
        return tf.cond(tf.timestamp() < 0, read, lambda: tf.ones(2))

    assert explain(loss_fn, [w])[0].depends is None


@pytest.mark.parametrize(
    "layer",
    [
        keras.layers.BatchNormalization,
        keras.layers.LayerNormalization,
        lambda: keras.layers.GroupNormalization(1),
        lambda: keras.layers.Lambda(lambda x: tf.reduce_logsumexp(x, -1)),
    ],
)
def test_a_stopped_gradient_that_cancels_is_not_blamed(layer):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(4), layer()])
    report = explain(lambda: model(tf.eye(3, 2), training=True)[0] ** 3, model.trainable_weights)
    assert [f.blockers for f in report] == [()] * len(report)


def test_a_stopped_gradient_that_keras_makes_for_the_user_is_blamed(w):
    def moments(x):
        return keras.ops.stop_gradient(x)  # here

    layer = keras.layers.Lambda(keras.ops.stop_gradient)
    assert blamed(explain(lambda: moments(w), [w])[0]) == [("StopGradient", "here")]
    assert explain(lambda: layer(2 * w), [w])[0].blockers[0].op_type == "StopGradient"


@pytest.mark.parametrize("finish", [tf.identity, lambda y: y + y.numpy(), lambda y: 1 / 0])
def test_leaves_every_variable_as_it_was(finish):
    layers = [keras.layers.Dense(3), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((2,)), *layers])
    calls, generator = tf.Variable(0), tf.random.Generator.from_seed(0)
    state = [*model.variables, calls, generator.state]
    before = [v.numpy().tolist() for v in state]

    def loss_fn():
        tf.numpy_function(lambda: calls.assign_add(1).numpy(), [], tf.int32)
        return finish(model(generator.normal((4, 2)), training=True))

    with contextlib.suppress(ZeroDivisionError):
        explain(loss_fn, model.trainable_weights)
    assert [v.numpy().tolist() for v in state] == before


@pytest.mark.parametrize("library", [np.linalg.norm, scipy.linalg.norm])
def test_an_error_inside_a_library_names_the_users_line(w, library):
    def loss_fn():
        return tf.constant(library(2 * w))

    assert f"at {__file__}:{loss_fn.__code__.co_firstlineno + 1} " in explain(loss_fn, [w])[0].note


def test_an_installed_users_line_is_named_and_not_the_script_that_called_it(w):
    installed, names = f"{site.getsitepackages()[0]}/mine/loss.py", {"tf": tf, "w": w}
    exec(compile("\nloss_fn = lambda: tf.round(w)", installed, "exec"), names)
    (blocker,) = explain(names["loss_fn"], [w])[0].blockers
    assert (blocker.file, blocker.line) == (installed, 2)


def test_sees_into_vectorized_map(w):
    square = py_op(np.square, tf.float32, lambda i, o, up: 2 * i[0] * up[0])
    for fn in (square, straight_through(tf.round)):
        (finding,) = explain(lambda fn=fn: tf.vectorized_map(fn, w, warn=False), [w])
        assert (finding.status, finding.blockers, finding.note) == ("live", (), "")
    (finding,) = explain(lambda: tf.vectorized_map(rounded, w), [w])
    assert [b.op_type for b in finding.blockers] == ["Round"]
