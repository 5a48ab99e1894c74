"""Networks for small images of shape `(batch, channels, height, width)`, up to about 64 x 64."""

from torch import Tensor, nn

from steadfit._errors import InputError


def small_cnn(n_classes: int, *, channels: int = 3, width: int = 32) -> nn.Sequential:
    """Build three convolutions, each with batch norm and twice as wide as the last, and a head."""
    return nn.Sequential(
        *_convolve(channels, width),
        nn.MaxPool2d(2, ceil_mode=True),
        *_convolve(width, 2 * width),
        nn.MaxPool2d(2, ceil_mode=True),
        *_convolve(2 * width, 4 * width),
        *_head(4 * width, n_classes),
    )


def resnet18(n_classes: int, *, channels: int = 3, width: int = 64) -> nn.Sequential:
    """Build ResNet-18 (He et al., 2016) for small images: a 3 x 3 stem and no pooling after it."""
    layers, n_in = _convolve(channels, width), width
    for stage in range(4):
        n_out = width * 2**stage
        layers += [_Block(n_in, n_out, stride=2 if stage else 1), _Block(n_out, n_out, stride=1)]
        n_in = n_out
    return nn.Sequential(*layers, *_head(n_in, n_classes))


def wide_resnet(
    n_classes: int, *, channels: int = 3, depth: int = 28, widen: int = 2, dropout: float = 0.0
) -> nn.Sequential:
    """Build WideResNet-`depth`-`widen` (Zagoruyko and Komodakis, 2016)."""
    if depth < 10 or (depth - 4) % 6:
        raise InputError(f"depth must be 6 n + 4, such as 10, 16 or 28, got {depth}.")
    layers: list[nn.Module] = [_conv(channels, 16)]
    n_in = 16
    for stage in range(3):
        n_out = 16 * widen * 2**stage
        for block in range((depth - 4) // 6):
            stride = 2 if stage and not block else 1
            layers.append(_WideBlock(n_in, n_out, stride=stride, dropout=dropout))
            n_in = n_out
    return nn.Sequential(*layers, nn.BatchNorm2d(n_in), nn.ReLU(), *_head(n_in, n_classes))


def _conv(n_in: int, n_out: int, *, size: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(n_in, n_out, size, stride=stride, padding=size // 2, bias=False)


def _convolve(n_in: int, n_out: int, *, stride: int = 1) -> list[nn.Module]:
    return [_conv(n_in, n_out, stride=stride), nn.BatchNorm2d(n_out), nn.ReLU()]


def _head(n_in: int, n_classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(n_in, n_classes)]


class _Block(nn.Module):
    """A residual block with the activation after the sum."""

    def __init__(self, n_in: int, n_out: int, *, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *_convolve(n_in, n_out, stride=stride), _conv(n_out, n_out), nn.BatchNorm2d(n_out)
        )
        self.shortcut = nn.Sequential()
        if stride != 1 or n_in != n_out:
            self.shortcut.extend([_conv(n_in, n_out, size=1, stride=stride), nn.BatchNorm2d(n_out)])

    def forward(self, inputs: Tensor) -> Tensor:
        return (self.residual(inputs) + self.shortcut(inputs)).relu()


class _WideBlock(nn.Module):
    """A residual block with the activation before the convolutions."""

    def __init__(self, n_in: int, n_out: int, *, stride: int, dropout: float) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(n_in), nn.ReLU())
        self.residual = nn.Sequential(
            *_convolve(n_in, n_out, stride=stride), nn.Dropout(dropout), _conv(n_out, n_out)
        )
        resized = stride != 1 or n_in != n_out
        self.project = _conv(n_in, n_out, size=1, stride=stride) if resized else None

    def forward(self, inputs: Tensor) -> Tensor:
        active = self.activate(inputs)
        return self.residual(active) + (inputs if self.project is None else self.project(active))
