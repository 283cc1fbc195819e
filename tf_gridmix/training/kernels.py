"""Wrappers that run two standard layers faster on TensorFlow's CPU kernels, on the same weights."""

from typing import Any

import keras

from ..core.backend import get_tensorflow_ops
from ..core.ops import Tensor
from .environment import has_bfloat16_cpu


def optimize_layer(layer: Any) -> Any:
    """Return a faster wrapper of `layer`, or `layer` if none applies."""
    wrapper_types = _FusedBatchNorm, _PaddedConv, _UpcastConv
    return next(
        (wrapper_type(layer) for wrapper_type in wrapper_types if wrapper_type.can_wrap(layer)), layer
    )


def _is_plain_convolution(layer: Any) -> bool:
    if type(layer) is not keras.layers.Conv2D or layer.data_format != "channels_last" or layer.use_bias:
        return False
    geometry = layer.padding, layer.strides, layer.dilation_rate, layer.groups
    return geometry == ("same", (1, 1), (1, 1), 1) and layer.activity_regularizer is None


def _get_kernel_dtype(layer: Any) -> str:
    """Without bfloat16 instructions, bfloat16 kernels are about 20 times as slow as float32 ones.

    The instructions also accumulate in float32, so rounding a kernel's inputs and output is equivalent.
    """
    return "float32" if layer.compute_dtype == "bfloat16" and not has_bfloat16_cpu() else layer.compute_dtype


class _LayerWrapper(keras.layers.Layer):
    def __init__(self, layer: Any) -> None:
        super().__init__(name=layer.name, dtype=layer.dtype_policy)
        self.layer, self.kernel_dtype = layer, _get_kernel_dtype(layer)

    def build(self, input_shape: Any) -> None:
        pass

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.layer.compute_output_shape(input_shape)


class _UpcastConv(_LayerWrapper):
    """Convolves in `kernel_dtype`."""

    @staticmethod
    def can_wrap(layer: Any) -> bool:
        return _is_plain_convolution(layer) and _get_kernel_dtype(layer) != layer.compute_dtype

    def call(self, x: Tensor) -> Tensor:
        return self._convolve(x, "SAME")

    def _convolve(self, x: Tensor, padding: str) -> Tensor:
        tf, layer = get_tensorflow_ops().tf, self.layer
        operands = [tf.cast(tf.cast(operand, x.dtype), self.kernel_dtype) for operand in (x, layer.kernel)]
        return layer.activation(tf.cast(tf.nn.conv2d(*operands, 1, padding), x.dtype))


class _PaddedConv(_UpcastConv):
    """Pads a map that is smaller than the kernel. With only AVX2, oneDNN takes 40 times as long on those."""

    @staticmethod
    def can_wrap(layer: Any) -> bool:
        return _is_plain_convolution(layer) and any(
            n and n < k for n, k in zip(layer.input.shape[1:3], layer.kernel_size, strict=True)
        )

    def call(self, x: Tensor) -> Tensor:
        tf, layer = get_tensorflow_ops().tf, self.layer
        padded = tf.pad(x, [(0, 0), *(((k - 1) // 2, k // 2) for k in layer.kernel_size), (0, 0)])
        return self._convolve(padded, "VALID")


class _FusedBatchNorm(_LayerWrapper):
    """Runs a BatchNormalization layer as TensorFlow's one fused kernel, where Keras uses a dozen."""

    @staticmethod
    def can_wrap(layer: Any) -> bool:
        if type(layer) is not keras.layers.BatchNormalization or len(layer.input.shape) != 4:
            return False
        is_standard = (
            layer.center and layer.scale and not layer.synchronized and not getattr(layer, "renorm", False)
        )
        return is_standard and layer.axis in (-1, 3) and layer.epsilon > 1.1e-5

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        tf, layer = get_tensorflow_ops().tf, self.layer
        training = bool(training and layer.trainable)
        moving = layer.moving_mean, layer.moving_variance
        statistics = () if training else [weight.value for weight in moving]
        y, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            tf.cast(x, self.kernel_dtype),
            layer.gamma.value,
            layer.beta.value,
            *statistics,
            epsilon=layer.epsilon,
            is_training=training,
        )
        if training:
            count = tf.cast(tf.reduce_prod(tf.shape(x)[:3]), "float32")
            # The kernel gives the sample variance, and Keras keeps the population's.
            for weight, value in zip(moving, (mean, variance * (count - 1) / count), strict=True):
                weight.assign(weight.value * layer.momentum + value * (1 - layer.momentum))
        return tf.cast(y, x.dtype)
