"""Algorithm 1 of the AGD paper, one image and one class at a time, on the plain module."""

import torch
import torch.nn.functional as F


class LiteralAgd:
    """`model` takes images in [0, 1], and `head` is its last linear layer."""

    def __init__(self, model, head, references, classes, steps, top_k):
        self.model, self.head, self.steps, self.top_k = model, head, steps, top_k
        self.references, self.classes = references, classes
        with torch.no_grad():
            self.embeddings = torch.cat([self.layers(part)[0] for part in references.split(64)])

    def layers(self, images):
        heard = []
        with self.head.register_forward_hook(lambda _, inputs, __: heard.append(inputs[0])):
            logits = self.model(images)
        return heard[0], logits

    def directions(self, image, label):
        image = image[None].clone().requires_grad_()
        before = self.layers(image)
        (gradient,) = torch.autograd.grad(F.cross_entropy(before[1].double(), label[None]), image)
        with torch.no_grad():
            afters = [self.layers(image + step * gradient.sign()) for step in self.steps]
            return [a - b for after in afters for a, b in zip(after, before, strict=True)]

    def features(self, image, perturbed_copies):
        with torch.no_grad():
            embedding, logits = self.layers(image[None])
        distances = (self.embeddings - embedding).norm(dim=1)
        if (same := self.classes == logits.argmax()).any():
            distances[~same] = torch.inf
        prototype = self.references[distances.argmin()]
        features = []
        for label in logits[0].topk(self.top_k).indices:
            query, near = self.directions(image, label), self.directions(prototype, label)
            pairs = [(query, near)]
            for copy in perturbed_copies:
                perturbed = self.directions(copy, label)
                pairs += [(query, perturbed), (perturbed, near)]
            features += [
                F.cosine_similarity(*two) for pair in pairs for two in zip(*pair, strict=True)
            ]
        return torch.cat(features)
