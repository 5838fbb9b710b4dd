"""Two CNNs for MNIST: a textbook one, and one that is tuned to learn in a single epoch."""

from collections.abc import Sequence

from torch import nn

from losslab.errors import require
from losslab.models import Classifier, OptimizerConfig
from losslab.models.layers import Dense, FlattenPixels, channels_last, image_channels, initialise


class MnistCNN(Classifier):
    def __init__(
        self, input_shape: list[int], num_classes: int, optimizer: OptimizerConfig = None
    ) -> None:
        super().__init__(input_shape, optimizer)
        self.net = nn.Sequential(
            nn.Conv2d(image_channels(input_shape, smallest=4), 32, 3),
            nn.MaxPool2d(2),  # Pooling before the ReLU gives the same result with less work.
            nn.ReLU(inplace=True),
            FlattenPixels(),
            Dense(32 * ((input_shape[1] - 2) // 2) * ((input_shape[2] - 2) // 2), 128),
            nn.ReLU(inplace=True),
            nn.Linear(128, num_classes),
        )
        initialise(self.net)
        channels_last(self.net)


class FastCNN(Classifier):
    """A CNN with batch norm and label smoothing, for one epoch under a one-cycle schedule."""

    def __init__(
        self,
        input_shape: list[int],
        num_classes: int,
        widths: Sequence[int] = (16, 48, 256),
        label_smoothing: float = 0.1,
        optimizer: OptimizerConfig = None,
    ) -> None:
        super().__init__(input_shape, optimizer)
        require(0 <= label_smoothing < 1, "model.label_smoothing must be from 0 to below 1")
        require(len(widths) == 3 and min(widths) > 0, "model.widths must be three sizes")
        self.label_smoothing = label_smoothing
        channels, (first, second, dense) = image_channels(input_shape, smallest=16), widths
        height, width = (((side - 4) // 2 - 4) // 2 for side in input_shape[1:])
        self.net = nn.Sequential(
            *conv_block(channels, first),
            *conv_block(first, second),
            FlattenPixels(),
            Dense(second * height * width, dense, bias=False),
            nn.BatchNorm1d(dense),
            nn.ReLU(inplace=True),
            nn.Linear(dense, num_classes),
        )
        channels_last(self.net)


def conv_block(inputs: int, outputs: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 5, bias=False)
    return [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
