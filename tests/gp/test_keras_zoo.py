import jax
import numpy as np
import pytest

from pacbayes_jax import gp
from pacbayes_jax.gp._kernels import keras_zoo
from pacbayes_jax.gp._kernels.keras_zoo import ZOO, KerasNetwork, import_keras
from pacbayes_jax.models._convolution import strided_convolution

IMAGES = np.random.default_rng(0).random((4, 32, 32, 3), np.float32)


@pytest.mark.parametrize("name", ZOO)
def test_every_architecture_builds_with_its_listed_size(name):
    model = KerasNetwork(name, (32, 32, 3)).model
    assert model.output_shape == (None, ZOO[name].width)
    assert model.count_params() / 1e6 == pytest.approx(ZOO[name].millions_of_weights, abs=1)
    kinds = {
        type(keras_zoo._initialiser(layer, weight.name)).__name__
        for layer in model.layers
        for weight in layer.weights
    }
    assert kinds - {"Zeros", "Ones"} == (
        {"GlorotUniform", "HeNormal"} if name == "nasnet" else {"GlorotUniform"}
    )


@pytest.mark.parametrize("kind", ["GlorotUniform", "HeNormal"])
def test_weights_are_distributed_as_keras_draws_them(kind):
    initialiser, shape = getattr(import_keras().initializers, kind)(seed=0), (3, 3, 40, 200)
    ours = keras_zoo._sample(initialiser, shape, np.random.default_rng(0))
    theirs, levels = np.asarray(initialiser(shape)), [0, 0.01, 0.2, 0.5, 0.8, 0.99, 1]
    np.testing.assert_allclose(
        np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.03 * theirs.std()
    )


@pytest.mark.parametrize(
    ("height", "width", "size", "stride", "padding"),
    [
        (10, 9, 3, 2, "SAME"),
        (10, 9, 1, 2, "VALID"),
        (10, 7, 7, 2, "VALID"),
        (3, 2, 3, 1, "SAME"),
        (2, 9, 3, 2, "SAME"),
        (1, 1, 3, 1, "SAME"),
        (1, 1, 4, 2, "SAME"),
        (1, 1, 1, 1, "VALID"),
    ],
)
def test_the_convolution_is_xlas_on_images_of_every_size(height, width, size, stride, padding):
    x, kernel = (
        IMAGES[:, :height, :width],
        np.random.default_rng(1).normal(size=(size, size, 3, 5)).astype(np.float32),
    )
    stock = jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, None, None, ("NHWC", "HWIO", "NHWC")
    )
    ours = jax.jit(strided_convolution, static_argnums=(0, 1))((stride, stride), padding, x, kernel)
    np.testing.assert_allclose(ours, stock, atol=1e-4)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("height", "width", "size", "stride"),
    [(10, 9, 3, 1), (10, 9, 7, 2), (7, 8, 5, 2), (2, 3, 7, 1), (2, 1, 5, 2), (1, 1, 3, 2)],
)
@pytest.mark.parametrize("kind", ["DepthwiseConv2D", "SeparableConv2D"])
def test_a_layer_that_filters_each_channel_keeps_its_values_and_gradients(
    kind, height, width, size, stride, padding
):
    if padding == "valid":
        height, width = max(height, size), max(width, size)
    x, filters = IMAGES[:, :height, :width], [5] * (kind == "SeparableConv2D")
    layer = getattr(import_keras().layers, kind)(*filters, size, stride, padding, use_bias=False)
    layer.build(x.shape)
    weights = [each.value for each in layer.trainable_variables]

    def values_and_gradients():
        def both(weights, x):
            values, pull = jax.vjp(lambda weights, x: layer.stateless_call(weights, [], x)[0], weights, x)
            return values, pull(values)

        return jax.tree.leaves(jax.jit(both)(weights, x)), str(jax.make_jaxpr(both)(weights, x))

    stock, before = values_and_gradients()
    keras_zoo._speed_up(layer)
    ours, after = values_and_gradients()
    assert "conv_general_dilated" in before and "conv_general_dilated" not in after
    for mine, theirs in zip(ours, stock, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize(
    "setting", [{"use_bias": True}, {"activation": "relu"}, {"depth_multiplier": 2}, {"dilation_rate": 2}]
)
def test_a_depthwise_layer_that_does_more_is_left_to_keras(setting):
    layer = import_keras().layers.DepthwiseConv2D(3, **{"use_bias": False} | setting)
    keras_zoo._speed_up(layer)
    assert "call" not in vars(layer)


def test_features_are_those_of_the_stock_model_in_inference_mode():
    keras, network = import_keras(), KerasNetwork("mobilenetv2", (32, 32, 3))
    weights = network.draw(jax.random.key(0))
    with keras.StatelessScope(initialize_variables=False):
        stock = keras.applications.MobileNetV2((32, 32, 3), include_top=False, weights=None, pooling="avg")
        theirs = jax.jit(lambda weights: stock.stateless_call(*weights, IMAGES, training=False)[0])(weights)
    assert 1e-14 < np.std(theirs) < 1e-10
    np.testing.assert_allclose(jax.jit(network.features)(weights, IMAGES), theirs, atol=1e-3 * np.std(theirs))

    with pytest.raises(ValueError, match=r"drowns them\. Set sigma_b to 0"):
        gp.certify("mobilenetv2", IMAGES, [0, 1, 0, 1])
