import pytest

from tf_gridmix.cli.parser import create_parser
from tf_gridmix.training.config import TrainingConfig
from tf_gridmix.training.recipe import parse_recipe


def test_a_qualified_setting_applies_to_its_method_alone():
    recipe = parse_recipe("cutmix+mixup+dropblock:alpha=2:mixup.alpha=0.8:cutmix.prob=0.5:rate=0.2")
    assert recipe.get_options("cutmix") == {"alpha": 2, "prob": 0.5}
    assert recipe.get_options("mixup") == {"alpha": 0.8, "prob": 1}
    assert recipe.get_options("dropblock") == {"rate": 0.2, "block_size": 3}
    assert parse_recipe(str(recipe)) == recipe


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("cutmix", "cutmix:alpha=1:prob=1:finish=0"),
        ("gridmask", "gridmask:gridmask.period=0.4..1"),
        ("cutmix+mixup:alpha=1", "cutmix+mixup:mixup.alpha=1"),
        ("gridmix-recommended", "gridmix+mixup:cells=1..2:stripe_alpha=1:alpha=1:prob=auto"),
        ("gridmix-recommended-mild:alpha=0.2:prob=1", "gridmix+mixup:cells=1..2:stripe_alpha=1"),
        ("gridmix-recommended+dropblock", "dropblock+gridmix-recommended"),
        ("gridmix-published", "gridmix"),
    ],
)
def test_equivalent_spellings_resolve_to_equal_settings(a, b):
    assert parse_recipe(a).get_resolved_settings() == parse_recipe(b).get_resolved_settings()


def test_flags_reproduce_a_config():
    config = TrainingConfig(3, "tiny:build_model", 8, weight_decay=0.0, crop=True, augment="randaugment")
    options = vars(create_parser().parse_args(["compare", *config.to_flags()]))
    assert options.pop("command") == "compare" and TrainingConfig(**options) == config
    assert TrainingConfig(model=parse_recipe).to_flags() == [
        "--model",
        "tf_gridmix.training.recipe:parse_recipe",
    ]


@pytest.mark.parametrize(
    ("model", "is_preset"),
    [
        ("hf://timm/resnet18.a1_in1k", True),
        ("resnet_18_imagenet", True),
        ("models.py:build", False),
        (None, False),
    ],
)
def test_presets_are_distinguished_from_builders(model, is_preset):
    assert TrainingConfig(model=model).preset == (model if is_preset else None)
