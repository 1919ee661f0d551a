"""Gradients for a NumPy function whose output is discrete, and whose true derivative is therefore 0."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from proposal._checks import require_between, require_count
from proposal._tensors import name_of
from proposal.gradients import _saving
from proposal.gradients._layer import with_shapes
from proposal.gradients._numpy_op import NumpyOp
from proposal.gradients._rule import Tensors, attach


def perturbed(
    fn: Callable,
    *,
    samples: int,
    scale: float,
    noise: str = "normal",
    seed: int = 0,
    per_example: bool = False,
    vectorized: bool = False,
) -> keras.layers.Layer:
    """x -> the mean of `fn(x + scale * noise)`, with an unbiased gradient (Berthet et al., 2020).

    The result is a Keras layer, called as `layer(x, *others, key=None)`. `fn` is given `others` too, with
    no noise and no gradient. Each call draws afresh, unless `key`, two integers, says what to draw.

    Args:
        fn: From a NumPy array to one of any shape.
        samples: How many draws. Each is the others' baseline, so with one the gradient is far noisier.
        scale: Of the noise. More is smoother, and has a gradient of less variance.
        noise: "normal" or "gumbel".
        per_example: The first axis of `x` and of the output counts examples that `fn` treats apart. Each then
            gets credit for its own output alone, which has less variance.
        vectorized: `fn` takes all the draws at once, along a new first axis, and returns them so.

    Examples:
        >>> winner = gradients.perturbed(lambda x: x == x.max(), samples=100, scale=1.0)
        >>> winner(tf.constant([0.0, 50.0])).numpy().tolist()
        [0.0, 1.0]
    """
    if noise not in ("normal", "gumbel"):
        raise ValueError(f"noise must be 'normal' or 'gumbel', not {noise!r}")
    _require_scale(scale)
    return Sampled(fn, noise, samples, scale, seed, per_example, vectorized)


def score_function(
    fn: Callable,
    *,
    samples: int,
    distribution: str = "bernoulli",
    seed: int = 0,
    per_example: bool = False,
    vectorized: bool = False,
) -> keras.layers.Layer:
    """logits -> the mean of `fn(draw)`, with an unbiased gradient: REINFORCE with a leave-one-out baseline.

    A "bernoulli" draw has a 0 or a 1 for each logit, and a "categorical" one is one-hot along the last axis.
    The rest is as for `perturbed`.

    Examples:
        >>> count = gradients.score_function(np.sum, samples=100)
        >>> float(count(tf.constant([50.0, 50.0, -50.0])))
        2.0
    """
    if distribution not in ("bernoulli", "categorical"):
        raise ValueError(f"distribution must be 'bernoulli' or 'categorical', not {distribution!r}")
    return Sampled(fn, distribution, samples, 1.0, seed, per_example, vectorized)


def black_box(fn: Callable, *, scale: float, minimizes: bool = False) -> keras.layers.Layer:
    """x -> `fn(x)`, with the gradient of an interpolation of the loss (Vlastelica et al., 2020).

    The backward pass calls `fn` once more, at `x` moved by `scale` times the output's gradient. The result is
    biased by design, and is 0 unless that move changes the solution. It is a Keras layer, as for `perturbed`.

    Args:
        fn: A solver. It returns the `y`, of the shape of `x`, with the highest `sum(x * y)` that is allowed.
        scale: The paper's lambda. Make the move about as large as the gaps in `x`.
        minimizes: The solver finds the lowest sum, as for a shortest path.

    Examples:
        >>> winner = gradients.black_box(lambda x: x == x.max(), scale=10.0)
        >>> winner(tf.constant([0.0, 1.0])).numpy().tolist()
        [0.0, 1.0]
    """
    _require_scale(scale)
    return BlackBox(fn, scale, minimizes)


class _Estimator(keras.layers.Layer):
    def __init__(self, fn: Callable, options: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.supports_jit = False  # XLA refuses a PyFunc
        self.built = True
        self._fn, self._options = fn, options

    @tf.autograph.experimental.do_not_convert
    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        tensors = [x if isinstance(x, keras.KerasTensor) else tf.convert_to_tensor(x) for x in inputs]
        return super().__call__(*tensors, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "fn": _saving.dump_function(self._fn), **self._options}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "_Estimator":
        options = {key: value for key, value in config.items() if key != "fn"}
        return cls(_saving.load_function(config["fn"]), **options)


@keras.saving.register_keras_serializable("proposal")
class Sampled(_Estimator):
    """The mean of `fn` over draws from a distribution that `x` sets."""

    def __init__(
        self,
        fn: Callable,
        kind: str,
        samples: int,
        scale: float,
        seed: int,
        per_example: bool,
        vectorized: bool,
        **kwargs: Any,
    ) -> None:
        require_count("samples", samples, 1)
        options = {"kind": kind, "samples": samples, "scale": scale, "seed": seed}
        super().__init__(fn, options | {"per_example": per_example, "vectorized": vectorized}, **kwargs)
        # A function that is being traced may make no variable.
        self.generator = None if tf.inside_function() else keras.random.SeedGenerator(seed)

    def call(self, x: tf.Tensor, *others: tf.Tensor, key: Any = None) -> tf.Tensor:
        options = self._options
        stream = options["seed"] + (self._place_in_the_graph() << 32 if key is None else 0)
        if key is None and self.generator is not None:
            key = self.generator.next()
        elif key is None:
            key = tf.random.uniform([2], maxval=2**31, dtype=tf.int64, seed=options["seed"])
        seed = tf.random.fold_in(tf.cast(key, tf.int64), tf.constant(stream, tf.int64))
        draws, slopes = _draw(
            options["kind"], tf.stop_gradient(x), options["samples"], options["scale"], seed
        )
        op = NumpyOp.declare(self._of_draws(), x.dtype, None)
        outputs: Any = op.apply([draws, *others])
        if not tf.executing_eagerly():
            outputs.set_shape(
                [options["samples"], *shape] if (shape := self._shape(x, *others)) is not None else None
            )
        (mean,) = attach(self._gradient, [x, slopes, outputs], [tf.reduce_mean(outputs, axis=0)])
        return mean

    def compute_output_spec(self, x: keras.KerasTensor, *others: Any, key: Any = None) -> keras.KerasTensor:
        shape = self._shape(x, *others)
        if shape is None:
            raise ValueError(
                f"{name_of(self._fn)} fails on made-up arrays, so the shape of its output is unknown"
            )
        return keras.KerasTensor(tuple(shape), x.dtype)

    def _place_in_the_graph(self) -> int:
        """This layer's position among the layers with its seed.

        Those of one model must not share their noise.
        """
        if tf.executing_eagerly():
            return 0
        layers = tf.compat.v1.get_collection_ref(f"proposal.sampled.{self._options['seed']}")
        if self.name not in layers:
            layers.append(self.name)
        return layers.index(self.name)

    def _gradient(self, sources: Tensors, values: Tensors, upstream: Tensors) -> list[tf.Tensor | None]:
        """The covariance over the draws of the loss with the slope of the draw's log-probability."""
        _, slopes, outputs = sources
        samples = self._options["samples"]
        examples = tf.shape(slopes)[1] if self._options["per_example"] else 1
        losses = tf.reduce_sum(
            tf.reshape(outputs * upstream[0], [samples, examples, -1]), axis=2, keepdims=True
        )
        if samples > 1:
            losses = (losses - tf.reduce_mean(losses, axis=0)) / (samples - 1)
        gradient = tf.reduce_sum(losses * tf.reshape(slopes, [samples, examples, -1]), axis=0)
        return [tf.reshape(gradient, tf.shape(sources[0])), None, None]

    def _of_draws(self) -> Callable:
        def of_draws(draws: np.ndarray, *others: np.ndarray) -> np.ndarray:
            if self._options["vectorized"]:
                outputs = np.asarray(self._fn(draws, *others), draws.dtype)
            else:
                outputs = np.array([self._fn(draw, *map(np.array, others)) for draw in draws], draws.dtype)
            axes = 2 if self._options["per_example"] else 1
            if outputs.shape[:axes] != draws.shape[:axes]:
                raise ValueError(
                    f"Over its draws, {name_of(self._fn)} gave shape {outputs.shape}, "
                    f"which must start with {draws.shape[:axes]}"
                )
            return outputs

        return of_draws

    def _shape(self, *inputs: Any) -> list[int | None] | None:
        """The output's shape, from trials on made-up arrays.

        A function that refuses those leaves it unknown.
        """
        of_draws = self._of_draws()
        once = NumpyOp.declare(lambda x, *others: of_draws(x[None], *others)[0], inputs[0].dtype, None)
        try:
            return with_shapes(once, inputs).specs[0].shape.as_list()
        except ValueError:
            return None


def _draw(
    kind: str, x: tf.Tensor, samples: int, scale: float, seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Draws (samples, *x.shape), and the derivative of the log-probability of each for `x`."""
    shape = tf.concat([[samples], tf.shape(x)], axis=0)
    if kind == "normal":
        noise = tf.random.stateless_normal(shape, seed, dtype=x.dtype)
        return x + scale * noise, noise / scale
    uniform = tf.random.stateless_uniform(shape, seed, dtype=tf.float64)
    if kind == "bernoulli":
        bits = tf.cast(uniform < tf.sigmoid(tf.cast(x, tf.float64)), x.dtype)
        return bits, bits - tf.sigmoid(x)
    exponential = -tf.math.log(tf.maximum(uniform, 1e-300))
    gumbel = tf.cast(-tf.math.log(exponential), x.dtype)
    if kind == "gumbel":
        return x + scale * gumbel, tf.cast(1 - exponential, x.dtype) / scale
    chosen = tf.one_hot(tf.argmax(x + gumbel, axis=-1), tf.shape(x)[-1], dtype=x.dtype)
    return chosen, chosen - tf.nn.softmax(x)


@keras.saving.register_keras_serializable("proposal")
class BlackBox(_Estimator):
    def __init__(self, fn: Callable, scale: float, minimizes: bool, **kwargs: Any) -> None:
        super().__init__(fn, {"scale": scale, "minimizes": minimizes}, **kwargs)

    def call(self, x: tf.Tensor, *others: tf.Tensor) -> Any:
        return NumpyOp.declare(self._solve, tf.TensorSpec(x.shape, x.dtype), self._gradient).apply(
            [x, *others]
        )

    def compute_output_spec(self, x: keras.KerasTensor, *others: Any) -> keras.KerasTensor:
        return keras.KerasTensor(x.shape, x.dtype)

    def _solve(self, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
        solution = np.array(self._fn(x.copy(), *others), x.dtype)
        if solution.shape != x.shape:
            raise ValueError(
                f"{name_of(self._fn)} must return its input's shape {x.shape}, not {solution.shape}"
            )
        return solution

    def _gradient(
        self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], upstream: Sequence[np.ndarray]
    ) -> list[np.ndarray | None]:
        x, *others = inputs
        step = x.dtype.type(self._options["scale"] if self._options["minimizes"] else -self._options["scale"])
        moved = self._solve(x + step * upstream[0], *others)
        return [(moved - outputs[0]) / step, *[None] * len(others)]


def _require_scale(scale: float) -> None:
    require_between("scale", scale, 1e-30, 1e30)
