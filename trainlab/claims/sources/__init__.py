"""The claims, a module for each source. Each rule was fixed before the run that it judges."""

from trainlab.claims.sources import (
    digits,
    lab,
    mnist1d,
    nanogpt,
    odenet,
    solvers,
    tolerances,
    two_layer,
    variance,
)

_IN_ORDER = lab, variance, mnist1d, digits, two_layer, odenet, tolerances, solvers, nanogpt
CLAIMS = {claim.name: claim for module in _IN_ORDER for claim in module.CLAIMS}
