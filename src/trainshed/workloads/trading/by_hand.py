"""The agents' networks, forwards and backwards, without autograd."""

import copy

import torch
from torch import Tensor, nn

from trainshed.engine.burst import Array, Burst
from trainshed.workloads.trading.products import outer_sum, product


class Perceptron:
    """What `agent.mlp` built, on a burst's copy of its weights.

    Its outputs are [outputs, batch]: operations along a last axis of three are slow on a CPU.
    """

    def __init__(self, network: nn.Sequential, burst: Burst) -> None:
        layers = [layer for layer in network if isinstance(layer, nn.Linear)]
        self._xp, self._array, self._tanh = burst.xp, burst.array, isinstance(network[1], nn.Tanh)
        self._layers = [(burst.weights[x.weight].T, burst.weights[x.bias]) for x in layers]
        self._gradients = [(burst.gradients[x.weight].T, burst.gradients[x.bias]) for x in layers]
        ones = torch.ones(burst.job.hardware.batch_size, device=burst.job.device)
        self._ones, self._zeros = map(burst.array, (ones, ones.new_zeros(layers[0].out_features)))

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
