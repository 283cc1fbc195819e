import numpy as np
import tiny

import tf_gridmix as gm
from tf_gridmix.training.batches import Batches, to_fit_input

DATA = tiny.make_arrays(), tiny.make_arrays(30, 1)


def test_tensorflow_reads_each_epochs_own_batches_without_the_autotuner():
    batches, orders = Batches(gm.load_data(DATA).train, 16, seed=0), set()
    dataset = to_fit_input(batches)
    assert dataset.options().autotune.enabled is False and len(dataset) == len(batches)
    for epoch in range(2):
        batches.start_epoch(epoch)
        read = list(dataset.as_numpy_iterator())
        np.testing.assert_equal(read, [batches[index] for index in range(len(batches))])
        orders.add(read[0][0].tobytes())
    assert len(orders) == 2
