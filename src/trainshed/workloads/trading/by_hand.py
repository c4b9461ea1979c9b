"""The agents' networks, forwards and backwards, without autograd."""

import torch
from torch import Tensor, nn

from trainshed.engine.burst import Burst


class Perceptron:
    """What `agent.mlp` built, on a burst's copy of its weights.

    Its outputs are [outputs, batch]: operations along an axis of three are slow on a CPU.
    """

    def __init__(self, network: nn.Sequential, burst: Burst) -> None:
        layers = [layer for layer in network if isinstance(layer, nn.Linear)]
        self._tanh = isinstance(network[1], nn.Tanh)
        self._weights = [burst.weights[layer.weight] for layer in layers]
        self._hidden = [(burst.weights[x.bias], burst.weights[x.weight].T) for x in layers[:-1]]
        self._last_bias = burst.weights[layers[-1].bias][:, None]
        self._gradients = [(burst.gradients[x.weight], burst.gradients[x.bias]) for x in layers]
        self._minus_one = self._last_bias.new_full((), -1)

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """From [batch, inputs]: the outputs, and each layer's input."""
        activations = [x]
        for bias, weight in self._hidden:
            if self._tanh:  # as 2 sigmoid(2x) - 1, which is three times as fast on a CPU
                x = torch.addmm(bias, x, weight, beta=2, alpha=2).sigmoid_()
                torch.add(self._minus_one, x, alpha=2, out=x)
            else:
                x = torch.addmm(bias, x, weight).relu_()
            activations.append(x)
        return torch.addmm(self._last_bias, self._weights[-1], x.T), activations

    def backward(self, to_outputs: Tensor, activations: list[Tensor]) -> None:
        """Write the gradients of the weights, given that of the outputs."""
        gradient = to_outputs.T
        for layer in reversed(range(len(activations))):
            x, (to_weight, to_bias) = activations[layer], self._gradients[layer]
            torch.mm(gradient.T, x, out=to_weight)
            torch.sum(gradient, 0, out=to_bias)
            if layer:
                gradient = self._through_activation(gradient.mm(self._weights[layer]), x)

    def _through_activation(self, gradient: Tensor, output: Tensor) -> Tensor:
        if self._tanh:
            return torch.ops.aten.tanh_backward.default(gradient, output)
        return torch.ops.aten.threshold_backward.default(gradient, output, 0)
