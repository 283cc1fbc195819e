"""keras-hub presets, with a tiny one saved in a local directory."""

import keras
import keras_hub
import numpy as np
import pytest
import tiny
from PIL import Image

import tf_gridmix as gm
from tf_gridmix.training.classification import create_classification_trainer
from tf_gridmix.training.config import TrainingConfig
from tf_gridmix.training.recipe import parse_recipe

DATA = tiny.make_arrays(), tiny.make_arrays(30, 1)


def build_task(shape=None, class_count=7):
    backbone = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    converter = keras_hub.layers.ResNetImageConverter((16, 16), [0.02, 0.01, 0.03], [-2.0, -1.0, -3.0])
    preprocessor = keras_hub.models.ResNetImageClassifierPreprocessor(converter)
    return keras_hub.models.ResNetImageClassifier(backbone, class_count, preprocessor=preprocessor)


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("preset")
    build_task().save_to_preset(directory)
    return str(directory)


def build_network(model, data=DATA):
    trainer = create_classification_trainer(data, TrainingConfig(model=model, precision="float32"), False)
    return trainer, trainer.build(parse_recipe("none"), 0)[0]


@pytest.mark.parametrize("is_grey_float", [False, True])
def test_preset_network_equals_the_hub_task_with_a_new_head(preset, is_grey_float):
    images, labels = DATA[0]
    inputs = images[..., :1] / 255 if is_grey_float else images
    trainer, network = build_network(preset, (inputs, labels))
    task = keras_hub.models.ImageClassifier.from_preset(preset, num_classes=3)
    task.output_dense.set_weights(network.get_weights()[-2:])
    expected = task.predict(images[:4, ..., [0, 0, 0]] if is_grey_float else images[:4], verbose=0)
    np.testing.assert_allclose(network.predict(inputs[:4], verbose=0), expected, atol=5e-3)
    assert trainer.resolve_recipe(parse_recipe("none")).settings["learning_rate"] == 1e-3
    assert trainer.get_search_space()["learning_rate"][1] < 5e-3 and trainer.task.batch_size == 32


def test_builder_that_returns_a_hub_task_keeps_its_preprocessor_and_optimizer():
    network = build_network(build_task)[1]
    keras.utils.set_random_seed(0)
    expected = build_task(class_count=3).predict(DATA[0][0][:4], verbose=0)
    np.testing.assert_allclose(network.predict(DATA[0][0][:4], verbose=0), expected, atol=5e-3)
    assert float(network.optimizer.learning_rate) == pytest.approx(5e-5)


def test_saved_model_predicts_on_raw_images_of_any_size(preset, tmp_path):
    raw_images = {"train": [], "test": []}
    for split, (images, labels) in zip(raw_images, DATA, strict=True):
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            path = tmp_path / "photos" / split / str(label) / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            raw_images[split].append(Image.fromarray(image).resize((50, 30)))
            raw_images[split][-1].save(path)
    options = {"model": preset, "epochs": 2, "seeds": 1, "learning_rate": 0.02, "out": tmp_path / "out"}
    result = gm.compare(tmp_path / "photos", "cutmix+dropblock", **options)
    (run,) = result["runs"]
    model = keras.saving.load_model(result.folder / run["model"])
    logits = model.predict(np.stack(raw_images["test"]), verbose=0)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(DATA[1][1], logits)
    assert result["data"]["image_shape"] == [16, 16, 3]
    assert float(loss) == pytest.approx(run["test_loss"], rel=0.02)


def test_transformer_preset_keeps_its_size_gets_a_low_rate_and_refuses_dropblock(tmp_path):
    backbone = keras_hub.models.ViTBackbone((12, 12, 3), 4, 1, 1, 8, 8)
    preprocessor = keras_hub.models.ViTImageClassifierPreprocessor(
        keras_hub.layers.ViTImageConverter((12, 12), 1 / 255)
    )
    keras_hub.models.ViTImageClassifier(backbone, 7, preprocessor).save_to_preset(tmp_path)
    trainer = create_classification_trainer(DATA, TrainingConfig(model=tmp_path, image_size=6), False)
    assert trainer.task.build_network()(np.zeros((2, 6, 6, 3))).shape == (2, 3)
    assert trainer.resolve_recipe(parse_recipe("none")).settings["learning_rate"] == 1e-4
    with pytest.raises(ValueError, match="vision transformer"):
        trainer.validate_recipe(parse_recipe("dropblock"))


def test_normalised_pixels_and_unknown_presets_are_refused(preset):
    with pytest.raises(ValueError, match="from 0 to 255 or from 0 to 1"):
        build_network(preset, (DATA[0][0] / 128 - 1, DATA[0][1]))
    with pytest.raises(ValueError, match="keras-hub image preset"):
        build_network("resnet_eighteen")
