"""AlexNet (Krizhevsky et al. 2012), with an adjustable width."""

from typing import Literal

from torch import nn

from losslab.errors import require
from losslab.models import Classifier, OptimizerConfig
from losslab.models.layers import Dense, channels_last, image_channels, initialise


class AlexNet(Classifier):
    """AlexNet with the paper's layer sizes, which differ from torchvision's, on a single device.

    `width` multiplies the number of channels or units in every hidden layer.
    """

    def __init__(
        self,
        input_shape: list[int],
        num_classes: int,
        width: float = 1.0,
        dropout: float = 0.5,
        init: Literal["glorot", "he"] = "glorot",
        optimizer: OptimizerConfig = None,
    ) -> None:
        super().__init__(input_shape, optimizer)
        require(0 < width <= 4, "model.width must be above 0 and at most 4")
        require(0 <= dropout < 1, "model.dropout must be from 0 to below 1")
        channels = image_channels(input_shape, smallest=67)
        c1, c2, c3, dense = (max(1, round(size * width)) for size in (96, 256, 384, 4096))
        # The size of the last feature map: a side of 227 pixels shrinks to 6.
        rows, columns = ((((side - 11) // 4 + 1) - 7) // 8 for side in input_shape[1:])

        def relu() -> nn.Module:
            return nn.ReLU(inplace=True)

        # Max pooling before the ReLU gives the same result as after it, with a quarter of the work.
        self.net = nn.Sequential(
            *(nn.Conv2d(channels, c1, 11, stride=4), nn.MaxPool2d(3, 2), relu()),
            *(nn.Conv2d(c1, c2, 5, padding=2), nn.MaxPool2d(3, 2), relu()),
            *(nn.Conv2d(c2, c3, 3, padding=1), relu()),
            *(nn.Conv2d(c3, c3, 3, padding=1), relu()),
            *(nn.Conv2d(c3, c2, 3, padding=1), nn.MaxPool2d(3, 2), relu()),
            nn.Flatten(),
            *(Dense(c2 * rows * columns, dense), relu(), nn.Dropout(dropout)),
            *(Dense(dense, dense), relu(), nn.Dropout(dropout)),
            nn.Linear(dense, num_classes),
        )
        initialise(self.net, nn.init.kaiming_uniform_ if init == "he" else nn.init.xavier_uniform_)
        channels_last(self.net)
