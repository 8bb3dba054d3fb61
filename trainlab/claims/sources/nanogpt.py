"""nanoGPT's character-level model, as its README trains it on a CPU."""

from trainlab.claims.claim import Check, Claim, Source, around
from trainlab.claims.experiments import Training
from trainlab.study.settings import Study

SOURCE = Source("A character-level GPT", "The README of karpathy/nanoGPT")

_RECIPE = Training("nanogpt", Study.read("nanogpt").written | {"seeds": range(4)})

CLAIMS = [
    Claim(
        "nanogpt",
        "A GPT of four layers reaches a loss of 1.88 on Tiny Shakespeare in 2,000 updates.",
        SOURCE,
        "1.88, from one run and 20 batches",
        [_RECIPE],
        [
            Check(
                "Loss on the last tenth", lambda e: e.trials(_RECIPE).test_loss, around(1.88, 0.05)
            )
        ],
        needs_full_length=True,
    )
]
