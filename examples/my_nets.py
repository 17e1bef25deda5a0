"""A network of your own. From this directory:

thermocnn train model=custom model.network._target_=my_nets.Small model.network.width=24 out=runs/small
thermocnn predict runs/small NEW_FILES --allow my_nets
"""

from torch import Tensor, nn


class Small(nn.Module):
    """[N, 3, H, W] in [0, 1] -> [N, 1] logits."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, width, 5, stride=2),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, 2 * width, 3, stride=2),
            nn.BatchNorm2d(2 * width),
            nn.ReLU(),
        )
        self.head = nn.Linear(2 * width, 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.layers(images).amax((2, 3)))
