import csv
import functools
import gzip
import hashlib
import http.server
import shutil
import threading
from pathlib import Path

import pytest
import torch
from helpers import RELEASES, assert_a_released_run_opens
from PIL import Image, ImageDraw, ImageOps
from torchvision.datasets import MNIST

from losslab.errors import Failure
from losslab.images.idx import IdxData
from losslab_examples.mnist.data import MNISTData
from losslab_examples.mnist.model import MnistCNN


def test_the_network_and_its_initialisation():
    model = MnistCNN([1, 28, 28], 10)
    dense = model.net[4]
    assert sum(weight.numel() for weight in model.parameters()) == 693_962
    assert dense.weight.abs().max().item() == pytest.approx((6 / (5408 + 128)) ** 0.5, rel=1e-3)
    assert not dense.bias.any()


@pytest.fixture
def mirror(generated_data, tmp_path, monkeypatch):
    """Serves generated archives on loopback, in place of torchvision's mirrors."""
    folder, resources = tmp_path / "mirror", []
    folder.mkdir()
    for name, _ in MNIST.resources:
        archive = gzip.compress((generated_data / "MNIST/raw" / name[:-3]).read_bytes(), 1)
        (folder / name).write_bytes(archive)
        resources.append((name, hashlib.md5(archive).hexdigest()))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        monkeypatch.setattr(MNIST, "resources", resources)
        yield folder
        server.shutdown()


def test_the_data_is_downloaded_and_damage_is_explained(mirror):
    data = MNISTData("data")
    data.prepare_data()
    assert [len(data.samples(split)) for split in ("train", "val", "test")] == [200, 5000, 50]
    Path("data/MNIST/raw/train-images-idx3-ubyte").write_bytes(b"short")
    with pytest.raises(Failure, match=r"damaged.*data/MNIST/raw"):
        MNISTData("data").samples("train")


def test_a_failed_download_says_which_files_to_put_where(mirror, train):
    (mirror / "t10k-labels-idx1-ubyte.gz").unlink()
    error = train("experiment=mnist paths.data=empty", status=1).output.err.splitlines()[-1]
    assert "t10k-labels-idx1-ubyte.gz" in error and "empty/MNIST/raw" in error


def test_folds_validate_each_image_once(generated_data):
    folds = [
        MNISTData(str(generated_data), folds=3, fold=fold).samples("val").x for fold in range(3)
    ]
    assert len(torch.cat(folds)) == len(torch.cat(folds).unique(dim=0)) == 5200


def test_only_mnist_inverts_an_image():
    image = Image.new("L", (28, 28), 255)
    image.paste(0, (12, 4, 16, 24))
    image.save("one.png")
    assert MNISTData().read("one.png")[0, 0, 0] == 0
    assert IdxData().read("one.png")[0, 0, 0] == 255


@pytest.mark.slow
def test_real_digits_are_learnt_and_recognised_however_they_are_saved(cli, train, real_data):
    shutil.copytree(real_data("MNIST"), "data/MNIST", copy_function=shutil.copyfile)
    for folder in ("data/MNIST", "data/MNIST/raw"):
        Path(folder).chmod(0o755)
    run = train("experiment=mnist trainer.max_epochs=1 paths.data=data")
    assert run.history()[0]["step"] == 1719 and run.result()["metrics"]["test/acc"] > 0.97

    samples = MNISTData("data").samples("test")
    Path("digits").mkdir()
    for index in range(100):
        ink, name = Image.fromarray(samples.x[index, 0].numpy()), f"{samples.y[index]}-{index}"
        page = Image.new("L", (640, 400))
        page.paste(ink.resize((250, 250), Image.Resampling.BICUBIC), (300, 30))
        clear = Image.new("RGBA", page.size, ("black", "white", "blue")[index % 3])
        clear.putalpha(page)
        clear.save(f"digits/{name}-clear.png")
        ImageOps.invert(page).save(f"digits/{name}-paper.jpg")
        ImageOps.invert(ink).save(f"digits/{name}-small.png")
    pen = Image.new("RGB", (900, 900), "white")
    ImageDraw.Draw(pen).line([(200, 200), (600, 200), (350, 750)], "navy", width=3)
    pen.save("digits/7-pen.png")
    rows = list(csv.DictReader(cli("predict run digits").out.splitlines()))
    wrong = [row["file"] for row in rows if row["label"] != Path(row["file"]).name[0]]
    assert len(rows) == 301 and len(wrong) <= 9 and "digits/7-pen.png" not in wrong


@pytest.mark.slow
@pytest.mark.parametrize("experiment", ["mnist", "mnist_fast scheduler=none optimizer.lr=1e-4"])
@pytest.mark.parametrize("version", RELEASES)
def test_a_released_run_opens(cli, version, experiment):
    Image.new("L", (30, 30), 90).save("grey.png")
    small = "data.train_size=64 data.val_size=32 callbacks=early_stopping"
    assert_a_released_run_opens(cli, version, f"experiment={experiment} {small}", "grey.png")
