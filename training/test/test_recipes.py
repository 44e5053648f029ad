import pytest
import torch

from derain_ros import DerainError
from derain_training.networks.pix2pix import PatchDiscriminator, RainClassifier
from derain_training.recipe import BUNDLED, load_recipe
from derain_training.weights import build_generator


def test_paper_recipe_matches_the_paper():
    recipe = load_recipe("paper")
    assert (recipe.drops.epochs, recipe.filter.epochs, recipe.removal.epochs) == (400, 100, 100)
    assert (recipe.drops.batch, recipe.removal.batch, recipe.filter.optimiser) == (3, 3, "rmsprop")
    with torch.device("meta"):
        parameter_count = sum(
            weight.numel() for weight in build_generator(recipe.removal.generator).parameters()
        )
    assert round(parameter_count / 1e6, 1) == 54.4
    assert sum(isinstance(layer, torch.nn.Conv2d) for layer in RainClassifier().modules()) == 4


def test_discriminator_has_16_by_16_receptive_field():
    image = torch.rand(1, 64, 64, 3, requires_grad=True)
    PatchDiscriminator(8).eval()(image.detach(), image)[0, 0, 12, 12].backward()
    assert image.grad.abs().sum(-1).count_nonzero() == 16 * 16


@pytest.mark.parametrize("name", ["finetune", "smoke"])
def test_bundled_recipes_use_the_generator_and_loss_terms_of_shipped(name):
    removal, shipped = load_recipe(name).removal, load_recipe("shipped").removal
    assert removal.generator == shipped.generator
    assert (
        removal.losses.model_fields_set | {"adversarial", "adversarial_from"}
        >= shipped.losses.model_fields_set
    )


def test_override_of_steps_replaces_epochs_and_conversely():
    removal = load_recipe("paper", ["removal.steps=5000"]).removal
    assert (removal.steps, removal.epochs) == (5000, None)
    removal = load_recipe("smoke", ["removal.epochs=3"]).removal
    assert (removal.steps, removal.epochs) == (None, 3)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("removal.learnig_rate=1", "removal.learnig_rate: unknown key"),
        ("removal.mix.dry=-1", "removal.mix.dry: .*greater than or equal to 0"),
        ("removal.crop=100", "multiple of 64"),
        ("drops.steps=null", "either steps or epochs"),
        ("seed=2027-13-45", "month"),
        ("seed", "write it like"),
    ],
)
def test_load_recipe_names_invalid_override(setting, message):
    with pytest.raises(DerainError, match=message):
        load_recipe("smoke", [setting])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_recipe_accepts_windows_encodings(tmp_path, encoding):
    text = (BUNDLED / "smoke.yaml").read_text().replace("0.0005", "5e-4")
    (tmp_path / "mine.yaml").write_text(text, encoding, newline="\r\n")
    assert load_recipe(str(tmp_path / "mine.yaml")) == load_recipe("smoke")


@pytest.mark.parametrize("text", [None, "", "a: [", "- 1"])
def test_load_recipe_rejects_invalid_file_in_one_line(tmp_path, text):
    if text is not None:
        (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(DerainError, match=r"^[^\n]*mine\.yaml[^\n]*$"):
        load_recipe(str(tmp_path / "mine.yaml"))
