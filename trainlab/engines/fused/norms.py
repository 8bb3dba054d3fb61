"""Normalisation layers over a stack of models. `layers.py` gives the conventions."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trainlab.engines.fused.layers import Parameter

_batch_norm_backward = torch.ops.aten.native_batch_norm_backward.default


class BatchNorm:
    """To PyTorch's kernels the stack is one example, with a channel for each model and feature."""

    def __init__(
        self,
        eps: float,
        scale: Parameter | None,
        shift: Parameter | None,
        running: tuple[Tensor, Tensor],
    ) -> None:
        self.eps, self._running = eps, running
        self.features = running[0].shape[1]
        self._affine = (scale, shift) if scale and shift else ()

    def forward(self, x: Tensor, training: bool) -> Tensor:
        models, features, examples = x.shape
        channels = models * features
        scale, shift = [p.value.reshape(channels) for p in self._affine] or (None, None)
        rows = x.view(1, channels, examples)
        if not training:
            mean, variance = (values.reshape(channels) for values in self._running)
            y = torch.native_batch_norm(rows, scale, shift, mean, variance, False, 0, self.eps)[0]
            return y.view_as(x)
        # With a group for each channel this is batch norm, in a half to a quarter of its time.
        y, self.mean, self.inverse_std = torch.native_group_norm(
            rows, scale, shift, 1, channels, examples, channels, self.eps
        )
        self._rows, self._scale = rows, scale
        return y.view_as(x)

    def backward(self, gradient: Tensor) -> Tensor:
        affine = bool(self._affine)
        at_input, *at_parameters = _batch_norm_backward(
            *(gradient.view_as(self._rows), self._rows, self._scale, None, None),
            *(self.mean[0], self.inverse_std[0], True, self.eps, (True, affine, affine)),
        )
        for parameter, values in zip(self._affine, at_parameters, strict=False):
            parameter.gradient.copy_(values.view_as(parameter.gradient))
        return at_input.view_as(gradient)


class RunningStatistics:
    """Those of equally wide batch norms, updated together: a small operation is all overhead."""

    def __init__(self, norms: Sequence[BatchNorm], flat: Tensor, momentum: float) -> None:
        self._norms, self._momentum = norms, momentum
        by_layer = flat.view(len(flat), len(norms), 2, -1).transpose(0, 1)
        self._mean, self._variance = by_layer.unbind(2)

    def update(self, examples: int) -> None:
        mean = torch.stack([norm.mean for norm in self._norms])
        inverse_std = torch.stack([norm.inverse_std for norm in self._norms])
        variance = inverse_std.square_().reciprocal_().sub_(self._norms[0].eps).clamp_min_(0)
        unbiased = variance.mul_(examples / (examples - 1))
        self._mean.lerp_(mean.view_as(self._mean), self._momentum)
        self._variance.lerp_(unbiased.view_as(self._variance), self._momentum)


class GroupNorm:
    """Layer norm is the case of one group."""

    def __init__(
        self, groups: int, width: int, eps: float, scale: Parameter, shift: Parameter
    ) -> None:
        self._groups, self._width, self._scale, self._shift = groups, width, scale, shift
        self._eps, self._share = scale.value.new_full((), eps), groups / width

    def _sets(self, x: Tensor) -> Tensor:
        """A view in which the values that share a mean lie along axis 2."""
        models, features, examples = x.shape
        real = x if features == self._width else x[:, : self._width]
        return real.view(models, self._groups, -1, examples)

    def forward(self, x: Tensor, training: bool) -> Tensor:
        sets = self._sets(x)
        sets.sub_(sets.sum(2, keepdim=True), alpha=self._share)
        squares = (sets * sets).sum(2, keepdim=True)
        inverse_std = torch.add(self._eps, squares, alpha=self._share).rsqrt_()
        sets.mul_(inverse_std)
        if training:
            self._standard, self._standard_sets, self._inverse_std = x, sets, inverse_std
        return (x * self._scale.value).add_(self._shift.value)

    def backward(self, gradient: Tensor) -> Tensor:
        product = gradient * self._standard
        torch.sum(product, 2, keepdim=True, out=self._scale.gradient)
        torch.sum(gradient, 2, keepdim=True, out=self._shift.gradient)
        # With s the standardised values and g their gradient: (g − mean(g) − s mean(g s)) / std.
        g = self._sets(gradient.mul_(self._scale.value))
        along_s = self._sets(product.mul_(self._scale.value)).sum(2, keepdim=True)
        g.sub_(g.sum(2, keepdim=True), alpha=self._share)
        g.addcmul_(self._standard_sets, along_s, value=-self._share).mul_(self._inverse_std)
        return gradient
