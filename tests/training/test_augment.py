import pytest
import torch
import torch.nn.functional as F

from steadfit.training._augment import as_augment


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", ["image", "image_no_mirror"])
def test_a_weak_view_is_a_crop_of_the_padded_image_or_its_mirror(name):
    image = torch.rand(1, 3, 8, 16)
    padded = F.pad(image, (2, 2, 1, 1), mode="reflect")[0]
    crops = [padded[:, top : top + 8, left : left + 16] for top in range(3) for left in range(5)]
    crops += [crop.flip(-1) for crop in crops] if name == "image" else []
    views = as_augment(name).weak(image.expand(400, -1, -1, -1))
    assert views.unique(dim=0).equal(torch.stack(crops).unique(dim=0))


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 8, 12), (1, 1, 1)])
def test_a_strong_view_stays_in_each_images_own_range_whatever_its_units(shape):
    images = torch.rand(6, *shape)
    original, strong = images.clone(), as_augment("image").strong
    torch.manual_seed(1)
    views = strong(images)
    torch.manual_seed(1)
    torch.testing.assert_close(strong(4 * images - 2), 4 * views - 2)
    assert images.equal(original)
    assert (views >= images.amin((1, 2, 3), keepdim=True)).all()
    assert (views <= images.amax((1, 2, 3), keepdim=True)).all()
    assert views.equal(images) == (shape == (1, 1, 1))


def test_masking_takes_three_cells_in_ten_from_the_same_column():
    rows = torch.arange(4000).view(1000, 4)
    masked = as_augment("table").strong(rows)
    assert (masked % 4 == rows % 4).all()
    assert (masked != rows).float().mean().item() == pytest.approx(0.3, abs=0.03)
