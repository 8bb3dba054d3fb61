"""Building a model before any trial does: to count its weights, and to refuse what cannot work."""

import torch

from trainlab.errors import TrainlabError
from trainlab.training.components import user_code
from trainlab.training.components.catalog import OWN
from trainlab.training.components.inits import weight_matrices
from trainlab.training.data.splits import Source
from trainlab.training.memory import must_fit
from trainlab.training.models.user import UserModel
from trainlab.training.recipe import Recipe

_COPIES = 4  # the weights, their gradients, and an optimizer's state


class Sizer:
    def __init__(self) -> None:
        self._built: dict[tuple[str, ...], tuple[int, bool]] = {}

    def parameters(self, recipe: Recipe, source: Source) -> int:
        """Zero if the user's code raises: its trials then do too, and the others finish."""
        parts = recipe.dataset, recipe.model, recipe.activation, recipe.norm
        shape = tuple(part.label for part in parts)
        if shape not in self._built:
            self._built[shape] = _measured(recipe, source)
        count, has_matrices = self._built[shape]
        if not has_matrices and (recipe.init.label != OWN or recipe.l1 or recipe.l2):
            raise TrainlabError(
                f"{recipe.model.label} has no linear, convolution or recurrent layer, so it takes "
                "no init, l1 or l2"
            )
        needed = _COPIES * count * recipe.torch_dtype.itemsize
        must_fit(f"training {recipe.model.label}", needed)
        return count


def _measured(recipe: Recipe, source: Source) -> tuple[int, bool]:
    """How many parameters there are, and whether any is a weight matrix."""

    def attempt(device: str) -> tuple[int, bool]:
        with torch.device(device):
            network = recipe.built(source.shape, source.classes, seed=0)
        return sum(each.numel() for each in network.parameters()), bool(weight_matrices(network))

    try:
        try:
            return attempt("meta")  # which takes no memory
        except Exception as error:
            if not (isinstance(recipe.model, UserModel) or user_code.users_frames(error)):
                raise
        return attempt("cpu")  # the user's code may need to read values
    except TrainlabError:
        raise
    except Exception as error:
        if user_code.users_frames(error):
            return 0, True
        raise TrainlabError(
            f"cannot build {recipe.model.label} with activation {recipe.activation.label} and norm "
            f"{recipe.norm.label} for examples of the shape {list(source.shape)}: "
            f"{user_code.described(error)}"
        ) from error
