"""Common image networks, spelt as their libraries spell them, with random weights.

`shrink` divides the widths and depths, for tests.
"""

import torch
from torch import nn
from torch.nn import functional as F

import resnets


def _layer(inputs, outputs, size=1, stride=1, groups=1, activation=None):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    last = [activation(inplace=True)] if activation else []
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *last)


def _head(*layers):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), *layers


class SqueezeExcite(nn.Module):
    def __init__(self, width, squeezed, activation, gate):
        super().__init__()
        self.pool, self.activation, self.gate = nn.AdaptiveAvgPool2d(1), activation(), gate()
        self.down, self.up = nn.Conv2d(width, squeezed, 1), nn.Conv2d(squeezed, width, 1)

    def forward(self, x):
        return self.gate(self.up(self.activation(self.down(self.pool(x))))) * x


class InvertedResidual(nn.Module):
    def __init__(self, inputs, wide, outputs, size, stride, activation, excite=None):
        super().__init__()
        self.adds = stride == 1 and inputs == outputs
        self.block = nn.Sequential(
            *([_layer(inputs, wide, activation=activation)] if wide != inputs else []),
            _layer(wide, wide, size, stride, wide, activation),
            *([SqueezeExcite(wide, *excite)] if excite else []),
            _layer(wide, outputs),
        )

    def forward(self, x):
        y = self.block(x)
        if self.adds:
            y += x
        return y


def _staged(activation, sizes, counts, excite, shrink):
    """MobileNetV2 and EfficientNet-B0 differ in kernel sizes, depths and gates."""
    layers, inputs = [_layer(3, 32, 3, 2, activation=activation)], 32
    for size, count, (outputs, stride) in zip(sizes, counts, _STAGES[excite], strict=True):
        for place in range(-(-count // shrink)):
            wide, step = inputs * (6 if len(layers) > 1 else 1), 1 if place else stride
            gate = (inputs // 4, nn.SiLU, nn.Sigmoid) if excite else None
            layers.append(InvertedResidual(inputs, wide, outputs, size, step, activation, gate))
            inputs = outputs
    last = _layer(inputs, 1280, activation=activation)
    return nn.Sequential(*layers, last, *_head(nn.Dropout(), nn.Linear(1280, 1000)))


_STAGES = {
    False: ((16, 1), (24, 2), (32, 2), (64, 2), (96, 1), (160, 2), (320, 1)),
    True: ((16, 1), (24, 2), (40, 2), (80, 2), (112, 1), (192, 2), (320, 1)),
}


def mobilenet_v2(shrink=1):
    return _staged(nn.ReLU6, [3] * 7, (1, 2, 3, 4, 3, 3, 1), False, shrink)


def efficientnet_b0(shrink=1):
    return _staged(nn.SiLU, (3, 3, 5, 3, 5, 5, 3), (1, 2, 2, 3, 3, 4, 1), True, shrink)


def mobilenet_v3(shrink=1):
    # The kernel's size, the expanded width, the outputs, the stride and the gate's width.
    blocks = [
        *((3, 16, 16, 1, 0), (3, 64, 24, 2, 0), (3, 72, 24, 1, 0), (5, 72, 40, 2, 24)),
        *((5, 120, 40, 1, 32), (5, 120, 40, 1, 32), (3, 240, 80, 2, 0), (3, 200, 80, 1, 0)),
        *((3, 184, 80, 1, 0), (3, 184, 80, 1, 0), (3, 480, 112, 1, 120), (3, 672, 112, 1, 168)),
        *((5, 672, 160, 2, 168), (5, 960, 160, 1, 240), (5, 960, 160, 1, 240)),
    ]
    layers, inputs = [_layer(3, 16, 3, 2, activation=nn.Hardswish)], 16
    for place, (size, wide, outputs, stride, squeezed) in list(enumerate(blocks))[::shrink]:
        activation = nn.ReLU if place < 6 else nn.Hardswish
        gate = (squeezed, nn.ReLU, nn.Hardsigmoid) if squeezed else None
        layers.append(InvertedResidual(inputs, wide, outputs, size, stride, activation, gate))
        inputs = outputs
    head = _head(nn.Linear(960, 1280), nn.Hardswish(True), nn.Dropout(), nn.Linear(1280, 1000))
    return nn.Sequential(*layers, _layer(inputs, 960, activation=nn.Hardswish), *head)


class LayerNorm2d(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNeXtBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm, self.mlp = nn.LayerNorm(width, eps=1e-6), _mlp(width)
        self.scale = nn.Parameter(torch.rand(width, 1, 1))

    def forward(self, x):
        y = self.mlp(self.norm(self.conv(x).permute(0, 2, 3, 1)))
        y = self.scale * y.permute(0, 3, 1, 2)
        y += x
        return y


def _mlp(width):
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


def convnext_tiny(shrink=1):
    width = 96 // shrink
    layers = [nn.Conv2d(3, width, 4, 4), LayerNorm2d(width, eps=1e-6)]
    for stage, count in enumerate((3, 3, 9, 3)):
        if stage:
            layers += [LayerNorm2d(width, eps=1e-6), nn.Conv2d(width, 2 * width, 2, 2)]
            width *= 2
        layers += [ConvNeXtBlock(width) for _ in range(count // shrink)]
    head = nn.AdaptiveAvgPool2d(1), LayerNorm2d(width), nn.Flatten(), nn.Linear(width, 1000)
    return nn.Sequential(*layers, *head)


def _preactivated(inputs, outputs, size):
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), conv


class DenseBlock(nn.Module):
    def __init__(self, inputs, count):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(*_preactivated(inputs + 32 * place, 128, 1), *_preactivated(128, 32, 3))
            for place in range(count)
        )

    def forward(self, x):
        features = [x]
        for layer in self.layers:
            features.append(layer(torch.cat(features, 1)))
        return torch.cat(features, 1)


def densenet121(shrink=1):
    layers, width = [_layer(3, 64, 7, 2, activation=nn.ReLU), nn.MaxPool2d(3, 2, 1)], 64
    for stage, count in enumerate((6, 12, 24, 16)):
        if stage:
            layers += [*_preactivated(width, width // 2, 1), nn.AvgPool2d(2)]
            width //= 2
        layers.append(DenseBlock(width, count // shrink))
        width += 32 * (count // shrink)
    last = nn.BatchNorm2d(width), nn.ReLU(inplace=True)
    return nn.Sequential(*layers, *last, *_head(nn.Linear(width, 1000)))


class TransformerBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.norm2, self.mlp = nn.LayerNorm(width), nn.LayerNorm(width), _mlp(width)
        self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        batch, length, width = x.shape
        heads = self.qkv(self.norm1(x)).reshape(batch, length, 3, width // 64, 64)
        y = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4).unbind(0))
        x = x + self.merge(y.transpose(1, 2).reshape(batch, length, width))
        return x + self.mlp(self.norm2(x))


class VisionTransformer(nn.Module):
    def __init__(self, shrink=1, side=224):
        super().__init__()
        width = 384 // shrink
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.position = nn.Parameter(torch.randn(1, 1 + (side // 16) ** 2, width))
        self.blocks = nn.Sequential(*(TransformerBlock(width) for _ in range(12 // shrink)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 1000)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.position
        return self.head(self.norm(self.blocks(x))[:, 0])


class UNet(nn.Module):
    def __init__(self, shrink=1):
        super().__init__()
        widths = [32 // shrink << level for level in range(5)]
        self.down = nn.ModuleList(map(self._twice, [3, *widths], widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.merge = nn.ModuleList(self._twice(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def _twice(inputs, outputs):
        return nn.Sequential(*(_layer(n, outputs, 3, 1, 1, nn.ReLU) for n in (inputs, outputs)))

    def forward(self, x):
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], 1))
        return self.head(x)


def calibrate(model, x):
    """Give the batch norms the statistics of `x`, and return the model in eval mode. Without them,
    random weights give results that hardly depend on the input."""
    for module in resnets.with_statistics(model).modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum, module.training = 1.0, True
    with torch.no_grad():
        model(x)
    return model.eval()
