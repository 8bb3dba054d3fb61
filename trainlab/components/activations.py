"""Activations: PyTorch's module, and the derivative that lets the fused engine use it."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor, nn

from trainlab.components.catalog import OWN, Catalog, Level, UserLevel
from trainlab.errors import FAULTS, TrainlabError
from trainlab.runtime.seeding import seeded

aten = torch.ops.aten


class Activation(Level):
    def build(self) -> nn.Module:
        raise NotImplementedError

    def kinds(self) -> tuple[type[nn.Module], ...]:
        """The classes by which a probe finds it in a network."""
        return (type(self.build()),)

    @property
    def stackable(self) -> bool:
        """Whether the fused engine may call `stacked` and `backward`."""
        return True

    def stacked(self) -> Callable[[Tensor], Tensor]:
        """The function. Where `backward` never reads `x`, overwriting it spares the cache."""
        return self.build().forward

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """The gradient at the input `x`, from that at the output `y`, which it may overwrite."""
        raise NotImplementedError


ACTIVATIONS = Catalog[Activation]("activation")


@ACTIVATIONS.add_user_level
class UserActivation(UserLevel, Activation):
    def build(self) -> nn.Module:
        if inspect.isroutine(self.attribute()) and self._needs_an_input():
            raise TrainlabError(f"the activation {self.target} must be an nn.Module class")
        return self()

    def _needs_an_input(self) -> bool:
        takes = self.takes().values()
        is_written_in_c = inspect.isbuiltin(self.attribute())
        return is_written_in_c or any(
            p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in takes
        )

    @cached_property
    def stackable(self) -> bool:
        """If it is seen to be a fixed function of each value alone."""
        with suppress(*FAULTS), seeded("elementwise"):  # the reference engine will show the fault
            module, x = self.build(), 4 * torch.randn(6, 10)
            if [*module.parameters(), *module.buffers()]:
                return False
            trained, again, evaluated = (
                module.train(mode)(x.clone()) for mode in (True, True, False)
            )
            alone = torch.stack([module(value.clone().view(1, 1, 1)) for value in x.flatten()])
            same = torch.equal(trained, again) and torch.equal(trained, evaluated)
            return same and torch.allclose(trained, alone.view_as(x), atol=1e-6)
        return False

    def stacked(self) -> Callable[[Tensor], Tensor]:
        module = self.build()
        return lambda x: module(x.clone())  # it may work in place, and `backward` needs x

    @torch.inference_mode(False)
    @torch.enable_grad()
    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        x = x.clone().requires_grad_()
        return torch.autograd.grad(self.build()(x.clone()), x, gradient.clone())[0]


@ACTIVATIONS.add(OWN)
class OwnActivation(Activation):
    def build(self) -> nn.Module:
        raise TrainlabError("this model has no activation of its own; name one")

    def kinds(self) -> tuple[type[nn.Module], ...]:
        return ()  # PyTorch's are seen as the functions that they call


@ACTIVATIONS.add("identity")
class Identity(Activation):
    """x, which makes the network linear."""

    def build(self) -> nn.Module:
        return nn.Identity()

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return gradient


@ACTIVATIONS.add("sigmoid")
class Sigmoid(Activation):
    """1 / (1 + exp(−x))."""

    def build(self) -> nn.Module:
        return nn.Sigmoid()

    def stacked(self) -> Callable[[Tensor], Tensor]:
        return torch.sigmoid_

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.sigmoid_backward.grad_input(gradient, y, grad_input=gradient)


@ACTIVATIONS.add("tanh")
class Tanh(Activation):
    """tanh(x)."""

    def build(self) -> nn.Module:
        return nn.Tanh()

    def stacked(self) -> Callable[[Tensor], Tensor]:
        return torch.tanh_

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.tanh_backward.grad_input(gradient, y, grad_input=gradient)


@ACTIVATIONS.add("relu")
class ReLU(Activation):
    """max(x, 0)."""

    def build(self) -> nn.Module:
        return nn.ReLU()

    def stacked(self) -> Callable[[Tensor], Tensor]:
        return torch.relu_

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.threshold_backward.grad_input(gradient, y, 0, grad_input=gradient)


@ACTIVATIONS.add("softplus")
class Softplus(Activation):
    """log(1 + exp(x))."""

    def build(self) -> nn.Module:
        return nn.Softplus(beta=1, threshold=20)

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.softplus_backward.grad_input(gradient, x, 1, 20, grad_input=gradient)


@ACTIVATIONS.add("gelu")
class GELU(Activation):
    """x Φ(x), without the tanh approximation."""

    def build(self) -> nn.Module:
        return nn.GELU()

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.gelu_backward(gradient, x)


@ACTIVATIONS.add("silu")
class SiLU(Activation):
    """x sigmoid(x)."""

    def build(self) -> nn.Module:
        return nn.SiLU()

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.silu_backward(gradient, x)


@ACTIVATIONS.add("elu")
class ELU(Activation):
    """x above zero, and exp(x) − 1 below."""

    def build(self) -> nn.Module:
        return nn.ELU()

    def backward(self, gradient: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return aten.elu_backward(
            gradient, alpha=1, scale=1, input_scale=1, is_result=False, self_or_result=x
        )
