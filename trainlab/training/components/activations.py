"""Activations: PyTorch's module, and the derivative that lets the fused engine use it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from trainlab.training.components.catalog import Catalog, Level, UserLevel

aten = torch.ops.aten


class Activation(Level):
    def build(self) -> nn.Module:
        raise NotImplementedError


class StackableActivation(Activation):
    def stacked(self) -> Callable[[Tensor], Tensor]:
        """The function. Where `backward` never reads `x`, overwriting it spares the cache."""
        return self.build().forward

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """The gradient at the input `x`, from that at the output `y`, which it may overwrite."""
        raise NotImplementedError


class UserActivation(UserLevel, Activation):
    def build(self) -> nn.Module:
        return self()


ACTIVATIONS = Catalog[Activation]("activation", UserActivation)


@ACTIVATIONS.add("identity")
class Identity(StackableActivation):
    """x, which makes the network linear."""

    def build(self) -> nn.Module:
        return nn.Identity()

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return gradient


@ACTIVATIONS.add("sigmoid")
class Sigmoid(StackableActivation):
    """1 / (1 + exp(−x))."""

    def build(self) -> nn.Module:
        return nn.Sigmoid()

    def stacked(self) -> Callable[[Tensor], Tensor]:
        return torch.sigmoid_

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.sigmoid_backward.grad_input(gradient, y, grad_input=gradient)


@ACTIVATIONS.add("tanh")
class Tanh(StackableActivation):
    """tanh(x)."""

    def build(self) -> nn.Module:
        return nn.Tanh()

    def stacked(self) -> Callable[[Tensor], Tensor]:
        return torch.tanh_

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.tanh_backward.grad_input(gradient, y, grad_input=gradient)


@ACTIVATIONS.add("relu")
class ReLU(StackableActivation):
    """max(x, 0)."""

    def build(self) -> nn.Module:
        return nn.ReLU()

    def stacked(self) -> Callable[[Tensor], Tensor]:
        return torch.relu_

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.threshold_backward.grad_input(gradient, y, 0, grad_input=gradient)


@ACTIVATIONS.add("softplus")
class Softplus(StackableActivation):
    """log(1 + exp(x))."""

    def build(self) -> nn.Module:
        return nn.Softplus(beta=1, threshold=20)

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.softplus_backward.grad_input(gradient, x, 1, 20, grad_input=gradient)


@ACTIVATIONS.add("gelu")
class GELU(StackableActivation):
    """x Φ(x), without the tanh approximation."""

    def build(self) -> nn.Module:
        return nn.GELU()

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.gelu_backward(gradient, x)


@ACTIVATIONS.add("silu")
class SiLU(StackableActivation):
    """x sigmoid(x)."""

    def build(self) -> nn.Module:
        return nn.SiLU()

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.silu_backward(gradient, x)


@ACTIVATIONS.add("elu")
class ELU(StackableActivation):
    """x above zero, and exp(x) − 1 below."""

    def build(self) -> nn.Module:
        return nn.ELU()

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.elu_backward(
            gradient, alpha=1, scale=1, input_scale=1, is_result=False, self_or_result=x
        )
