"""The claims, a module for each source. Every rule in them was fixed before it was first run."""

from trainlab.claims.sources import (
    digits,
    lab,
    mnist1d,
    nanogpt,
    odenet,
    solvers,
    two_layer,
    variance,
)

_IN_ORDER = lab, variance, mnist1d, digits, two_layer, odenet, solvers, nanogpt
CLAIMS = {claim.name: claim for module in _IN_ORDER for claim in module.CLAIMS}
