"""What two calls of the user's constructor share, such as a backbone that was loaded once."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Shared:
    modules: frozenset[nn.Module]  # those that hold tensors
    memory: dict[int, Tensor]  # by its address, which the tensor keeps taken

    @classmethod
    def between(cls, one: nn.Module, other: nn.Module) -> Self:
        both = set(one.modules()).intersection(other.modules())
        theirs = {_address(each) for each in _tensors(other)}
        memory = {at: each for each in _tensors(one) if (at := _address(each)) and at in theirs}
        return cls(frozenset(each for each in both if any(True for _ in _tensors(each))), memory)

    def replaced(self, network: nn.Module) -> nn.Module:
        """With copies of those parts alone, since a closure would not follow a copy of the rest."""
        # Hooked weight norm keeps a computed tensor, which `deepcopy` refuses.
        attributes = (each for module in self.modules for each in vars(module).values())
        copies: dict[int, Any] = {
            id(each): each.detach().clone()
            for each in attributes
            if isinstance(each, Tensor) and not each.is_leaf
        }
        return self._replaced(network, copies) if self.modules or self.memory else network

    def _replaced(self, module: nn.Module, copies: dict[int, Any]) -> nn.Module:
        if module in self.modules:
            return copy.deepcopy(module, copies)
        held: list[Any] = [module._parameters, module._buffers]
        for tensors in held:
            for name, each in list(tensors.items()):
                if each is not None and _address(each) in self.memory:
                    tensors[name] = copy.deepcopy(each, copies)
        for name, child in list(module._modules.items()):
            if child is not None and (own := self._replaced(child, copies)) is not child:
                setattr(module, name, own)
        return module


def _tensors(module: nn.Module) -> Iterator[Tensor]:
    yield from module.parameters()
    yield from module.buffers()


def _address(tensor: Tensor) -> int:
    is_dense = tensor.layout == torch.strided and not nn.parameter.is_lazy(tensor)
    return tensor.untyped_storage().data_ptr() if is_dense else 0
