"""ResNet-18 and ResNet-50 in PyTorch, with timm's parameter names, for tests and benchmarks."""

import os

import torch
from torch import nn

PRETRAINED = {18: "timm/resnet18.a1_in1k", 50: "timm/resnet50.a1_in1k"}


def _conv(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


def _downsample(inputs, outputs, stride):
    if inputs == outputs and stride == 1:
        return None
    return nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class Basic(nn.Module):
    expansion = 1

    def __init__(self, inputs, width, stride):
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3), nn.BatchNorm2d(width)
        self.downsample = _downsample(inputs, width, stride)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.bn2(self.conv2(self.act(self.bn1(self.conv1(x)))))
        y += x if self.downsample is None else self.downsample(x)
        return self.act(y)


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs, width, stride):
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = _conv(width, 4 * width, 1), nn.BatchNorm2d(4 * width)
        self.downsample = _downsample(inputs, 4 * width, stride)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.act(self.bn1(self.conv1(x)))
        y = self.act(self.bn2(self.conv2(y)))
        y = self.bn3(self.conv3(y))
        y += x if self.downsample is None else self.downsample(x)
        return self.act(y)


class ResNet(nn.Module):
    def __init__(self, depth, width=64):
        super().__init__()
        block, counts = {18: (Basic, (2, 2, 2, 2)), 50: (Bottleneck, (3, 4, 6, 3))}[depth]
        self.conv1, self.bn1 = _conv(3, width, 7, 2), nn.BatchNorm2d(width)
        self.act, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        channels = width
        for stage, count in enumerate(counts):
            blocks = nn.Sequential()
            for place in range(count):
                blocks.append(block(channels, width << stage, 2 if stage and not place else 1))
                channels = (width << stage) * block.expansion
            self.add_module(f"layer{stage + 1}", blocks)
        self.pool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(channels, 1000)

    def forward(self, x):
        x = self.maxpool(self.act(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.pool(x).flatten(1))


def with_statistics(model):
    """Return the model in eval mode, with batch norms that are far from the identity."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                if tensor is not None:
                    nn.init.uniform_(tensor, 0.5, 2)
            for tensor in (module.bias, module.running_mean):
                if tensor is not None:
                    nn.init.normal_(tensor, 0, 0.3)
    return model.eval()


def generated(depth, width=64):
    torch.manual_seed(depth)
    return with_statistics(ResNet(depth, width))


def download(depth):
    """Return the path of the trained weights. Raises OSError if the hub does not give them."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(PRETRAINED[depth], "model.safetensors")
    except Exception as error:
        raise OSError(f"cannot download {PRETRAINED[depth]}: {error}") from error


def load(depth, path):
    from safetensors.torch import load_file

    model = ResNet(depth)
    model.load_state_dict(load_file(path))
    return model.eval()
