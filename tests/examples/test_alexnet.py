import pytest
import torch
from helpers import RELEASES, assert_a_released_run_opens
from PIL import Image

from losslab_examples.alexnet.model import AlexNet


def test_the_parameter_count_is_the_papers():
    with torch.device("meta"):
        assert sum(p.numel() for p in AlexNet([3, 227, 227], 1000).parameters()) == 62_378_344


@pytest.mark.parametrize("size", [67, 98, 99, 130, 131, 224])
def test_any_size_from_the_smallest_fits(size):
    assert AlexNet([1, size, size], 7, width=0.02)(torch.zeros(1, 1, size, size)).shape == (1, 7)


def test_a_smaller_input_is_refused(train):
    assert "data.size=66" in train("experiment=alexnet_small data.size=66", status=2).output.err


@pytest.mark.slow
@pytest.mark.parametrize("version", RELEASES)
def test_a_released_run_opens(cli, version):
    Image.new("L", (30, 30), 90).save("grey.png")
    small = "data.train_size=64 data.val_size=32 data.batch_size=32 optimizer.lr=0.01"
    assert_a_released_run_opens(cli, version, f"experiment=alexnet_small {small}", "grey.png")
