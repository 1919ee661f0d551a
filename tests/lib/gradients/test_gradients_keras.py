"""`PyOp`, and `py_op` on symbolic tensors."""

import functools
import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

from proposal.gradients import PyOp, py_op, straight_through

X = np.random.default_rng(0).uniform(0.5, 1.5, (6, 3)).astype(np.float32)


@keras.saving.register_keras_serializable("tests")
def power(x, exponent=2):
    return x**exponent


@keras.saving.register_keras_serializable("tests")
def power_rule(inputs, outputs, upstream, exponent=2):
    return exponent * inputs[0] ** (exponent - 1) * upstream[0]


def total(x, axis):
    return x.sum(axis)


def dense(units):
    return keras.layers.Dense(units, kernel_initializer=keras.initializers.GlorotUniform(units))


def functional(middle):
    x = keras.Input((3,))
    return keras.Model(x, dense(1)(middle(dense(4)(x))))


class Subclassed(keras.Model):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = dense(4), middle, dense(1)

    def call(self, x):
        return self.last(self.middle(self.first(x)))


def fitted(model):
    model.compile(keras.optimizers.SGD(0.01), "mse")
    model.fit(X, X[:, :1], batch_size=4, epochs=2, shuffle=False, verbose=0)
    return np.concatenate([w.ravel() for w in model.get_weights()])


def slope(model):
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = model(x)
    return tape.gradient(y, x)


@pytest.fixture(scope="module")
def by_autodiff():
    return fitted(functional(lambda x: x * x * x))


def cube(grad=power_rule):
    return PyOp(power, tf.float32, grad, arguments={"exponent": 3})


@pytest.mark.parametrize(
    "build",
    [
        lambda: keras.Sequential([keras.Input((3,)), dense(4), cube(), dense(1)]),
        lambda: functional(lambda x: py_op(power, tf.float32, power_rule)(x, exponent=3)),
        *(
            pytest.param(build, marks=pytest.mark.slow)
            for build in (
                lambda: keras.Sequential([dense(4), cube(), dense(1)]),
                lambda: functional(lambda x: PyOp(power, "float32", power_rule)(x, exponent=3)),
                lambda: functional(cube("finite_differences")),
                lambda: Subclassed(cube()),
            )
        ),
    ],
)
def test_fit_reaches_the_weights_that_autodiff_does(build, by_autodiff):
    np.testing.assert_allclose(fitted(build()), by_autodiff, atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "shape", "want"),
    [
        (lambda: PyOp(np.square, tf.float32), (None, None, 3), (None, None, None, 3)),
        (lambda: PyOp(total, tf.float32, arguments={"axis": (1, 2)}), (5, 6, 3), (None, 3)),
        (lambda: PyOp(lambda x: x[:, ::8], tf.float32), (None, 2), (None, None, 2)),
        (lambda: PyOp(np.linalg.inv, tf.float32), (3, 3), (None, 3, 3)),
        (lambda: PyOp(lambda x: 1 / 0, tf.TensorSpec([None, 7])), (3,), (None, 7)),
    ],
)
def test_output_shapes_are_known(layer, shape, want):
    assert layer()(keras.Input(shape)).shape == want
    assert layer().compute_output_shape((None, *shape)) == want


def test_several_inputs_and_outputs_and_a_constant_that_sets_a_shape():
    def top(x, bonus, k):
        index = np.argsort(-(x + bonus))[:, :k]
        return np.take_along_axis(x, index, 1), index

    a, b = keras.Input((3,)), keras.Input((3,), dtype="float64")
    values, index = py_op(top, [tf.float32, tf.int64])(a, b, 2)
    assert [(y.shape, y.dtype) for y in (values, index)] == [((None, 2), "float32"), ((None, 2), "int64")]
    summed = PyOp(np.add, tf.float64)([a, b])
    found = keras.Model([a, b], [values, index, summed])([np.float32([[1, 2, 3]]), np.float64([[9, 0, 0]])])
    assert [y.numpy().tolist() for y in found] == [[[1, 3]], [[0, 2]], [[10, 2, 3]]]


def test_a_shape_that_trials_cannot_find_must_be_declared():
    with pytest.raises(ValueError, match=r"(?s)made-up arrays of shapes \[\(2, 2, 2\)\].*tf.TensorSpec"):
        PyOp(lambda x: np.linalg.cholesky(-x), tf.float32)(keras.Input((2, 2)))
    small = tf.function(PyOp(lambda x: x[x < 1], tf.float32))
    with pytest.raises(tf.errors.InvalidArgumentError, match="None for each size that varies"):
        small(tf.constant([0.5, 2.0]))


def test_training_reaches_only_a_function_that_names_it():
    model = keras.Sequential([PyOp(lambda x, training: x * training, tf.float32), PyOp(np.exp, tf.float32)])
    assert model(X, training=False).numpy().tolist() == np.ones_like(X).tolist()
    assert model(X, training=True).numpy().tolist() == np.exp(X).tolist()


def test_inputs_are_cast_only_to_a_dtype_that_was_asked_for():
    half = keras.Input((3,), dtype="float16")
    assert PyOp(np.square, tf.float32, dtype="float32")(half).dtype == "float32"
    with pytest.raises(ValueError, match="declared float32, but float16"):
        PyOp(np.square, tf.float32)(half)


def test_xla_stays_off():
    model = functional(py_op(np.square, tf.float32))
    with pytest.warns(UserWarning, match="jit_compile"):
        model.compile("sgd", "mse", jit_compile=True)
    assert model.jit_compile is False


def test_what_would_get_no_gradient_is_refused():
    x, op = keras.Input((3,)), py_op(np.multiply, tf.float32)
    with pytest.raises(TypeError, match="never train it"):
        op(x, keras.Variable(2.0))
    with pytest.raises(TypeError, match="keyword argument exponent of power holds a tensor"):
        py_op(power, tf.float32)(X, exponent=tf.constant(2.0))


def test_a_straight_through_step_works_in_a_lambda_layer():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Lambda(straight_through(tf.round))])
    assert slope(model).numpy().tolist() == np.ones_like(X).tolist()


@pytest.mark.parametrize(
    ("middle", "options"),
    [
        (cube, {}),
        (lambda: PyOp(np.tanh, tf.TensorSpec([None, 4]), "finite_differences"), {}),
        (lambda: PyOp(np.sort, tf.float32, "finite_differences"), {"custom_objects": {"sort": np.sort}}),
        (
            lambda: lambda x: py_op(total, tf.float32, "finite_differences")(x[:, None, None], axis=(1, 2)),
            {"custom_objects": {"total": total}},
        ),
        (lambda: lambda x: py_op(np.multiply, tf.float32, "finite_differences")(x, 2.0), {}),
        (lambda: lambda x: PyOp(power, [tf.float32], power_rule)(x, exponent=3)[0], {}),
        (
            lambda k=2: PyOp(
                lambda x, by: np.sin(k * x) * by,
                tf.float32,
                lambda i, o, up, by: [k * np.cos(k * x) * by * up[0] for x in i],
                arguments={"by": np.float32([1, 2, 3, 4])},
            ),
            {"safe_mode": False},
        ),
    ],
    ids=["registered", "ufunc", "compiled", "tuple", "constant_input", "call_keyword", "lambdas"],
)
def test_saves_and_loads_with_its_rule(middle, options, tmp_path):
    model = functional(middle())
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras", **options)
    np.testing.assert_array_equal(loaded(X), model(X))
    np.testing.assert_array_equal(slope(loaded), slope(model))
    assert np.any(slope(loaded))
    if options:
        with pytest.raises((TypeError, ValueError), match=r"custom_objects|safe_mode=False|Could not locate"):
            keras.models.load_model(tmp_path / "model.keras")


def test_a_file_cannot_name_any_function_of_numpy(tmp_path):
    functional(PyOp(np.tanh, tf.float32)).save(tmp_path / "model.keras")
    config = zipfile.Path(tmp_path / "model.keras", "config.json").read_text()
    with pytest.raises(TypeError, match="A PyOp calls sort"):
        keras.saving.deserialize_keras_object(json.loads(config.replace('"tanh"', '"sort"')))


@pytest.mark.parametrize(
    ("fn", "message"),
    [(lambda x: power(x), "reads power, which cannot be saved"), (functools.partial(power), "no name")],
)
def test_what_could_not_be_loaded_is_not_saved(fn, message, tmp_path):
    with pytest.raises(TypeError, match=message):
        functional(PyOp(fn, tf.float32)).save(tmp_path / "model.keras")


@pytest.mark.parametrize(
    "middle", [cube, lambda: keras.layers.Lambda(py_op(np.square, tf.TensorSpec([None, 4])))]
)
def test_export_refuses_and_writes_no_model(middle, tmp_path):
    with pytest.raises(ValueError, match="A SavedModel cannot carry the NumPy function"):
        functional(middle()).export(tmp_path / "exported", verbose=False)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def squared_error(truth, predicted):
    return ((predicted - truth) ** 2).mean(axis=-1)


def squared_error_rule(inputs, outputs, upstream):
    return None, 2 * (inputs[1] - inputs[0]) * upstream[0][:, None] / inputs[0].shape[1]


def weights_after_fit(between, loss):
    """Of a subclassed model, with `between` after its first layer."""

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.second = (keras.layers.Dense(n, kernel_initializer="ones") for n in (4, 2))

        def call(self, x):
            return self.second(between(self.first(x / 4)))

    model = Model()
    model.compile("sgd", loss, jit_compile=False)
    model.fit(X, X[:, :2], batch_size=4, shuffle=False, verbose=0)
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def test_a_py_op_in_a_subclassed_model_and_as_a_loss_trains_as_kerass_own_ops_do():
    ours = py_op(power, tf.float32, power_rule), py_op(squared_error, tf.float32, squared_error_rule)
    np.testing.assert_allclose(weights_after_fit(*ours), weights_after_fit(tf.square, "mse"), rtol=1e-4)


def test_in_a_layer_a_size_that_depends_on_the_values_stays_unknown():
    positives = keras.layers.Lambda(py_op(lambda x: x[x > 0], tf.float32))
    traced = tf.function(positives, [tf.TensorSpec((3,))], autograph=False)
    assert traced(tf.constant([1.0, -1, 2])).numpy().tolist() == [1, 2]


def test_straight_through_on_a_symbolic_tensor_trains_and_is_saved(tmp_path):
    x = keras.Input((3,))
    model = keras.Model(x, straight_through(py_op(np.rint, tf.float32))(x + x))
    with tf.GradientTape() as tape:
        tape.watch(inputs := tf.constant(X))
        outputs = model(inputs)
    assert model.output_shape == (None, 3) and (tape.gradient(outputs, inputs).numpy() == 2).all()
    keras.Model(x, straight_through(keras.ops.round)(x + x)).save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras", {"round": keras.ops.round})
    np.testing.assert_array_equal(loaded(X), outputs)
