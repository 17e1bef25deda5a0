"""A reference implementation of CNN-BDER from standard PyTorch layers."""

import torch
from torch import Tensor, nn


class SortPool(nn.Module):
    """Rank-weighted pooling of [N, C, H, W] by unfolding and sorting each window."""

    def __init__(self, size: int = 2, stride: int = 2) -> None:
        super().__init__()
        self.size, self.stride = size, stride
        self.register_buffer("weights", 0.5 ** torch.arange(1.0, size * size + 1))

    def forward(self, x: Tensor) -> Tensor:
        windows = x.unfold(2, self.size, self.stride).unfold(3, self.size, self.stride).flatten(-2)
        return (windows.sort(-1, descending=True).values * self.weights).sum(-1)


def build_reference_cnn(
    size: int = 128, batch_norm: bool = True, dropout: float = 0.5, activation: str = "elu", pooling: str = "rank"
) -> nn.Module:
    """Return a network from images [N, 3, size, size] to logits [N]. The arguments are those of `CNN`."""
    activation_layer = nn.ELU() if activation == "elu" else nn.ReLU()
    pooling_layers = {
        "max": nn.MaxPool2d(2),
        "average": nn.AvgPool2d(2),
        "l2": nn.LPPool2d(2, 2),
        "strided": nn.MaxPool2d(1, 2),
    }
    layers: list[nn.Module] = []
    for in_channels, out_channels in ((3, 16), (16, 32), (32, 64), (64, 128)):
        norm = nn.BatchNorm2d(out_channels) if batch_norm else nn.Identity()
        layers += [
            nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=not batch_norm),
            norm,
            activation_layer,
            pooling_layers.get(pooling, SortPool()),
        ]
    head = [
        nn.Dropout(dropout),
        nn.Linear(128 * (size // 16) ** 2, 128),
        activation_layer,
        nn.Dropout(dropout),
        nn.Linear(128, 1),
    ]
    return nn.Sequential(*layers, nn.Flatten(), *head, nn.Flatten(0))
