import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
skimage = pytest.importorskip("skimage")
safetensors = pytest.importorskip("safetensors.torch")

import resnets  # noqa: E402

SCRIPT = Path(__file__).parents[2] / "examples" / "resnet18.py"
# Found before any test moves the cache folder, so that the weights are downloaded only once.
HUB_CACHE = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface").expanduser()


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(SCRIPT))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    safetensors.save_file(resnets.generated(18).state_dict(), folder / "model.safetensors")
    return folder


@pytest.fixture
def trained(monkeypatch):
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(HUB_CACHE)))
    try:
        return resnets.download(18)
    except OSError as error:
        pytest.skip(str(error))


def run(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], text=True, capture_output=True)


def pytorch_logits(path, images):
    with torch.no_grad():
        return resnets.load(18, path)(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()


def assert_logits_match(example, path, images):
    logits = example["ResNet18"](example["load_file"](path))(images)
    np.testing.assert_allclose(logits, pytorch_logits(path, images), rtol=0, atol=1e-3)


def test_logits_match_pytorch_on_generated_weights(example, folder):
    images = np.random.default_rng(0).standard_normal((2, 65, 72, 3), np.float32)
    assert_logits_match(example, folder / "model.safetensors", images)


def test_logits_match_pytorch_on_trained_weights(example, trained):
    assert_logits_match(example, trained, example["prepare"](skimage.data.chelsea()))


def test_the_default_photograph_is_named_a_cat(trained):
    done = run()
    assert done.returncode == 0, done.stderr
    assert " cat" in done.stdout.splitlines()[0]


def test_a_users_photograph_is_classified_with_weights_from_a_folder(example, folder, tmp_path):
    photo = skimage.data.camera()
    skimage.io.imsave(tmp_path / "grey.png", photo)
    done = run(tmp_path / "grey.png", "--model", folder)
    best = pytorch_logits(folder / "model.safetensors", example["prepare"](photo)).argmax()
    assert done.stdout.split()[1:3] == ["class", str(best)], done.stderr


@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
def test_grey_and_transparent_photographs_become_three_channels(example, channels):
    images = example["prepare"](np.full((30, 50, *channels), 255, np.uint8))
    white = (1 - np.array(example["MEAN"])) / example["STD"]
    np.testing.assert_allclose(images, np.broadcast_to(white, (1, 224, 224, 3)), rtol=1e-5)


def test_a_folder_without_weights_gets_a_message(tmp_path):
    done = run("--model", tmp_path)
    assert done.returncode == 2
    assert "model.safetensors" in done.stderr
    assert "Traceback" not in done.stderr
