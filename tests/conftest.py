import gc
import os
import sys

import hypothesis
import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
BACKEND = os.environ.setdefault("KERAS_BACKEND", "tensorflow")
if os.environ.get("WITHOUT_TENSORFLOW"):
    sys.modules["tensorflow"] = None  # Makes `import tensorflow` fail, as if it were not installed.
elif BACKEND == "tensorflow":
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

hypothesis.settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def strategy():
    """One for all tests: the collective operations of two strategies in one process collide."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(scope="module", autouse=True)
def _freeze_imported_objects():
    """Keras runs a full collection for each cleared session, which would scan every imported library."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _reset_keras():
    import keras

    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")
