"""The agents' networks, forwards and backwards, without autograd."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from trainshed.engine.fused_update import Array, FusedUpdate

# With AVX-512, OpenBLAS does a product of at most a million terms without first copying its
# operands, which saves a fifth of the time. So a long batch of arrays goes in blocks of rows.
BLOCK = 128
SMALL = 10**6 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 0


class Perceptron:
    """What `agent.mlp` built, on a `FusedUpdate`'s copy of its weights.

    Its outputs are [outputs, batch]: operations along a last axis of three are slow on a CPU.
    """

    def __init__(self, network: nn.Sequential, fused: FusedUpdate) -> None:
        layers = [layer for layer in network if isinstance(layer, nn.Linear)]
        self._xp, self._array, self._tanh = fused.xp, fused.array, isinstance(network[1], nn.Tanh)
        self._layers = [(fused.weights[x.weight].T, fused.weights[x.bias]) for x in layers]
        self._gradients = [(fused.gradients[x.weight].T, fused.gradients[x.bias]) for x in layers]
        ones = torch.ones(fused.job.hardware.batch_size, device=fused.job.device)
        self._ones, self._zeros = map(fused.array, (ones, ones.new_zeros(layers[0].out_features)))

    def __call__(self, x: Tensor) -> Tensor:
        """As the module itself would answer."""
        return torch.as_tensor(self.forward(self._array(x))[0].T)

    def with_weights_of(self, network: nn.Sequential) -> "Perceptron":
        """One of the same shape, for calling only."""
        other, linear = copy.copy(self), (x for x in network if isinstance(x, nn.Linear))
        other._layers = [(self._array(x.weight.T), self._array(x.bias)) for x in linear]
        return other

    def forward(self, x: Array) -> tuple[Array, list[Array]]:
        """From [batch, inputs]: the outputs, and each layer's input."""
        xp, activations = self._xp, [x]
        for weight, bias in self._layers[:-1]:
            x = product(x, weight)
            x += bias
            x = xp.tanh(x, out=x) if self._tanh else xp.maximum(x, self._zeros, out=x)
            activations.append(x)
        weight, bias = self._layers[-1]
        outputs = product(x, weight).T.ravel().reshape(len(bias), len(x))  # contiguous
        return outputs + bias[:, None], activations

    def backward(self, to_outputs: Array, activations: list[Array]) -> None:
        """Write the weights' gradients, given the outputs'. It uses up the activations."""
        xp, gradient, ones = self._xp, to_outputs.T, self._ones[: to_outputs.shape[1]]
        for layer in reversed(range(len(activations))):
            x, (to_weight, to_bias) = activations[layer], self._gradients[layer]
            outer_sum(x, gradient, out=to_weight)
            xp.matmul(gradient.T, ones, out=to_bias)  # faster than a sum
            if layer:
                gradient = product(gradient, self._layers[layer][0].T)
                if self._tanh:  # the slope is 1 - x * x
                    x *= x
                    x *= gradient
                    gradient -= x
                else:
                    gradient *= x > 0


def product(x: Array, weight: Array) -> Array:
    """x @ weight."""
    if len(weight) == 1 and isinstance(x, np.ndarray):  # `@` would not hand this one to BLAS
        return np.dot(x, weight)
    if not _goes_in_blocks(x, weight):
        return x @ weight
    return (_blocks(x) @ np.ascontiguousarray(weight)).reshape(len(x), -1)


def outer_sum(x: Array, gradient: Array, out: Array) -> None:
    """x.T @ gradient."""
    if _goes_in_blocks(x, out):
        (_blocks(x).mT @ _blocks(gradient)).sum(0, out=out)
    else:
        (np if isinstance(x, np.ndarray) else torch).matmul(x.T, gradient, out=out)


def _goes_in_blocks(x: Array, weight: Array) -> bool:
    long = isinstance(x, np.ndarray) and len(x) > BLOCK and not len(x) % BLOCK
    return long and BLOCK * weight.size <= SMALL


def _blocks(x: Array) -> Array:
    return x.reshape(-1, BLOCK, x.shape[1])
