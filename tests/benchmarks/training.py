"""Training ResNet-18 against a plain Lightning loop, and the accuracy that it reaches."""

import time

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from exaid_agd import Classifier
from exaid_agd.classifier.normalize import Normalized
from exaid_agd.models.architectures import resnet18
from exaid_agd.models.recipe import Recipe
from exaid_agd.models.training import train_classifier
from exaid_agd.seeding import seeded
from tests.benchmarks.peers import rows_of
from tests.benchmarks.racing import DEVICE, PRECISIONS, Entry, fastest, race
from tests.benchmarks.subjects import cifar, cifar_resnet18

IMAGES, EPOCHS = 192, 8
RATE = 0.01  # Low enough for so short a run to learn.


class PlainModule(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.losses = resnet18(), []

    def training_step(self, batch):
        loss = F.cross_entropy(self.network(batch[0]), batch[1])
        self.losses.append(loss.detach())
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), RATE, 0.9, weight_decay=5e-4, nesterov=True)


class PlainDataset(Dataset):
    def __init__(self, images):
        self.arrays, self.labels = (
            images.pixels.permute(0, 2, 3, 1).contiguous().numpy(),
            images.labels,
        )
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(32, 4, padding_mode="reflect"),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(0.47, 0.25),
            ]
        )

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        return self.transform(Image.fromarray(self.arrays[row])), self.labels[row]


def _plain(images, batch, epochs):
    def run():
        quiet = {
            f"enable_{name}": False for name in ("checkpointing", "progress_bar", "model_summary")
        }
        trainer = pl.Trainer(max_epochs=epochs, devices=1, logger=False, **quiet)
        trainer.fit(module := PlainModule(), DataLoader(PlainDataset(images), batch, shuffle=True))
        return torch.stack(module.losses).mean()

    return Entry(run, epochs * len(images))


def _train(images, recipe, precision):
    with seeded(0):
        network = Normalized(resnet18(), 0.47, 0.25)
    return network, train_classifier(network, images, recipe, 0, DEVICE, precision)


def training():
    """On whole images, as the peer does, and with the default recipe's cropped epochs."""
    images = cifar(0, IMAGES)
    peer = _plain(images, fastest({size: _plain(images, size, 1) for size in (32, 64, 96)}), EPOCHS)

    def ours(cropped_share, precision):
        recipe = Recipe(epochs=EPOCHS, learning_rate=2 * RATE, cropped_share=cropped_share)
        return Entry(lambda: _train(images, recipe, precision)[1].mean(), EPOCHS * IMAGES)

    shares = {"Training, whole images": 0.0, "Training, partly on crops": Recipe.cropped_share}
    entries = {work: {p: ours(share, p) for p in PRECISIONS} for work, share in shares.items()}
    race([peer, *(entry for each in entries.values() for entry in each.values())], rounds=1)

    def agreement(our, their, precision):
        return f"mean loss {our:.2f} / {their:.2f}", our < 1.3 * their

    for work, share in shares.items():
        for entry in entries[work].values():
            # Forward, and backward to the inputs and to the weights.
            entry.passes = 3 * entry.items * (1 - share * 7 / 16)
        subject = cifar_resnet18()
        yield from rows_of(
            work, subject, Recipe.batch_size, "Lightning", peer, entries[work], agreement
        )


def accuracy():
    """The default recipe, on the rows that the supplied ResNet-18 was trained on."""
    train, test, start = cifar(0, 20000), cifar(50000, 60000), time.perf_counter()
    network, _ = _train(train, Recipe(), PRECISIONS[-1])
    seconds = time.perf_counter() - start
    trained = Classifier(network.to(DEVICE))
    for name, classifier in (
        ("trained", trained),
        ("supplied", cifar_resnet18().classifier("auto")),
    ):
        correct = classifier.predict(test.pixels).cpu() == test.labels
        yield {
            "Measure": f"Test accuracy, {name} ResNet-18",
            "Value": f"{correct.double().mean():.2%}",
        }
    yield {"Measure": f"Minutes for {Recipe.epochs} epochs", "Value": f"{seconds / 60:.1f}"}
    yield {"Measure": "Images per second", "Value": f"{Recipe.epochs * len(train) / seconds:.0f}"}
