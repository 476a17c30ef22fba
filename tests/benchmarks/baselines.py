"""Mahalanobis and the neighbour detectors against pytorch-ood's, from images to scores."""

from functools import partial

import torch
from pytorch_ood.detector import KNN, MultiMahalanobis
from scipy.stats import spearmanr
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from exaid_agd.classifier.normalize import Normalized
from exaid_agd.detectors import FitData, make_detector
from exaid_agd.seeding import make_key
from tests.benchmarks.peers import rows_of
from tests.benchmarks.racing import DEVICE, PRECISIONS, Entry, fastest, race
from tests.benchmarks.subjects import cifar, cifar_resnet18

REFERENCES, QUERIES = 1000, 256


def baselines():
    subject = cifar_resnet18()
    network, reference, queries = (
        subject.network,
        cifar(20000, 20000 + REFERENCES),
        cifar(45000, 45000 + QUERIES),
    )
    stem = Normalized(
        nn.Sequential(network.conv1, network.bn1, network.relu), *subject.normalisation
    )
    stages = [stem.to(DEVICE), network.layer1, network.layer2, network.layer3, network.layer4]
    encoder = nn.Sequential(*stages, network.avgpool, nn.Flatten())
    data = FitData(reference, queries[:8], (), make_key(0), 0)
    contests = {
        "Mahalanobis": ("mahalanobis_unsupervised", partial(MultiMahalanobis, stages)),
        "DkNN": ("dknn", partial(KNN, encoder, k=75)),
        "LID": ("lid_unsupervised", partial(KNN, encoder, k=20)),
    }

    @torch.no_grad()
    def fit_peer(make, size, images=reference):
        return make().to(DEVICE).fit(DataLoader(TensorDataset(images.images, images.labels), size))

    @torch.no_grad()
    def by_peer(peer, batch, count):
        return torch.cat([peer(x.to(DEVICE)) for x in queries[:count].images.split(batch)])

    def by_us(detector, batch, count):
        return torch.cat([detector.score(x) for x in queries.pixels[:count].split(batch)])

    knn, sizes = contests["LID"][1], (16, 32, 128, 256)
    size = fastest({s: Entry(partial(fit_peer, knn, s, queries), QUERIES) for s in sizes})
    for work, (name, make) in contests.items():
        classifiers = {precision: subject.classifier(precision) for precision in PRECISIONS}
        settings = {"references": REFERENCES} if work == "LID" else {}  # As many as the peer.
        peer = Entry(partial(fit_peer, make, size), REFERENCES)
        fits = {
            p: Entry(partial(make_detector(name, **settings).fit, c, data), REFERENCES)
            for p, c in classifiers.items()
        }
        race([peer, *fits.values()], rounds=1)
        yield from rows_of(
            f"{work}, fit", subject, size, "pytorch-ood", peer, fits, lambda *_: ("", True)
        )
        agreement = _ranks_alike if work == "Mahalanobis" else lambda *_: ("another score", True)
        for batch, count in ((1, 32), (size, QUERIES)):
            theirs = Entry(partial(by_peer, peer.output, batch, count), count)
            ours = {
                p: Entry(partial(by_us, e.output, batch, count), count) for p, e in fits.items()
            }
            race([theirs, *ours.values()])
            yield from rows_of(
                f"{work}, score", subject, batch, "pytorch-ood", theirs, ours, agreement
            )


def _ranks_alike(ours, theirs, precision):
    correlation = spearmanr(ours.cpu(), theirs.cpu()).statistic
    return f"rank correlation {correlation:.3f}", correlation > 0.95
