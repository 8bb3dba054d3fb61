# pytest --trainlab-out=runs/base
# pytest --trainlab-out=runs/new --trainlab-rates-from=runs/base
# trainlab compare runs/base runs/new --only accuracy,loss,divergence,determinism,memory

import pytest

import trainlab

STUDY = trainlab.Study(dataset="mnist1d", model="model:network", batch_size=[32, 128], lr=0.01)


@pytest.mark.trainlab(STUDY)
def test_training(benchmark, trainlab_case):
    trainlab_case.run(benchmark)
