import pytest
import torch

from derain_training.losses import compute_downscaled_loss, compute_losses, downscale_source
from derain_training.networks.base import Prediction
from derain_training.recipe import Losses

WEIGHTS = Losses(l1=1, chroma=1, preservation=1, erasure=1, signals=1)
POST, SIGNAL, DROP = (0, slice(4, 30), slice(8, 10)), (0, slice(40, 44), slice(8, 12)), (0, slice(20, 40), 50)


@pytest.fixture
def pair():
    target = torch.full((1, 64, 64, 3), 80, dtype=torch.uint8)
    target[POST], target[SIGNAL] = 220, torch.tensor([255, 40, 30], dtype=torch.uint8)
    source = target.clone()
    source[DROP] = 220
    return source, target


def find_active_terms(image, source, target):
    losses = compute_losses(WEIGHTS, Prediction(image / 255), source, target, torch.zeros(1, 3, 16, 16))
    return {name for name, loss in losses.items() if loss > 0.0015} - {"l1"}


def test_losses_are_zero_for_ground_truth(pair):
    assert find_active_terms(pair[1], *pair) == set()


def test_safety_losses_ignore_remaining_drop(pair):
    assert find_active_terms(pair[0], *pair) == set()


def test_erasure_loss_detects_erased_post(pair):
    image = pair[1].clone()
    image[POST] = 80
    assert find_active_terms(image, *pair) == {"erasure", "preservation"}


def test_signal_loss_detects_desaturated_signal(pair):
    image = pair[1].clone()
    image[SIGNAL] = 103
    assert "signals" in find_active_terms(image, *pair)


def test_chroma_loss_detects_tint_and_ignores_brightness(pair):
    assert "chroma" in find_active_terms(pair[1] + torch.tensor([0.0, 0, 5]), *pair)
    assert "chroma" not in find_active_terms(pair[1] + 5.0, *pair)


def test_erasure_loss_is_not_proportional_to_contrast():
    def compute_erasure(contrast):
        background = torch.full((1, 64, 64, 3), 40, dtype=torch.uint8)
        target = background.clone()
        target[POST] += contrast
        labels = torch.zeros(1, 3, 16, 16)
        return compute_losses(WEIGHTS, Prediction(background / 255), target, target, labels)["erasure"]

    assert compute_erasure(200) < 4 * compute_erasure(20)


def test_downscaled_mask_label_is_full_where_a_thin_streak_crosses(pair):
    labels = torch.zeros(1, 3, 16, 16)
    labels[:, 0, :, ::2] = 1
    halved = downscale_source(pair[0])

    def compute_loss(mask_logit):
        prediction = Prediction(halved / 255, mask=torch.full((1, 8, 8), mask_logit))
        return compute_downscaled_loss(Losses(mask=1), prediction, halved, *pair, labels)

    assert compute_loss(8.0) < 0.01 < compute_loss(0.0)


def test_invention_loss_detects_a_grid_and_ignores_restored_contrast():
    generator = torch.Generator().manual_seed(0)
    texture = torch.randint(0, 20, (1, 64, 64, 1), generator=generator).repeat(1, 1, 1, 3)
    texture[:, 32:] = 0  # an opaque drop
    source, target = ((80 + gain * texture).to(torch.uint8) for gain in (1, 2))

    def compute_invention(image):
        labels = torch.zeros(1, 3, 16, 16)
        return compute_losses(Losses(invention=1), Prediction(image / 255), source, target, labels)[
            "invention"
        ]

    with_grid = target.clone()
    with_grid[:, 32:, ::4] += 3
    assert compute_invention(target) < 1e-6 and compute_invention(with_grid) > 1e-3
