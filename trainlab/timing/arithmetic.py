"""The arithmetic in an operator's matrix products, also where PyTorch's counter has no entry."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.utils.flop_counter import flop_registry


def _recurrent(x: Tensor, weights: Sequence[Tensor]) -> int:
    """Each matrix meets each step of each sequence once."""
    return 2 * (x.numel() // x.shape[-1]) * sum(w.numel() for w in weights if w.ndim == 2)


def _attention(query: Tensor, key: Tensor, value: Tensor, of_keys: int, of_values: int) -> int:
    """It makes so many products of the keys' width, and so many of the values'."""
    scores = query.numel() // query.shape[-1] * key.shape[-2]
    return 2 * scores * (of_keys * key.shape[-1] + of_values * value.shape[-1])


_UNLISTED: dict[str, Callable[[Sequence[Any]], int]] = {
    "_cudnn_rnn": lambda a: _recurrent(a[0], a[1]),
    "_cudnn_rnn_backward": lambda a: 2 * _recurrent(a[0], a[1]),
    "mkldnn_rnn_layer": lambda a: _recurrent(a[0], a[1:3]),
    "mkldnn_rnn_layer_backward": lambda a: 2 * _recurrent(a[0], a[1:3]),
    "_scaled_dot_product_flash_attention_for_cpu": lambda a: _attention(a[0], a[1], a[2], 1, 1),
    # It works out the scores again, as PyTorch counts for the same kernel on CUDA.
    "_scaled_dot_product_flash_attention_for_cpu_backward": lambda a: _attention(
        a[1], a[2], a[3], 3, 2
    ),
}


def flops(operator: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], result: Any) -> int:
    if formula := flop_registry.get(operator.overloadpacket):
        return formula(*arguments, **keywords, out_val=result)
    unlisted = _UNLISTED.get(operator.overloadpacket.__name__)
    return unlisted(arguments) if unlisted else 0
