"""Algorithm 1 of the AGD paper, one image and one class at a time, on the plain module."""

from contextlib import ExitStack

import torch
import torch.nn.functional as F


class LiteralAgd:
    """`model` takes images in [0, 1], `head` is its last linear layer, and `stages` are other
    modules to read."""

    def __init__(self, model, head, references, classes, steps, top_k, stages=()):
        self.model, self.head, self.steps, self.top_k = model, head, steps, top_k
        self.references, self.classes, self.stages = references, classes, stages
        with torch.no_grad():
            self.embeddings = torch.cat([self.layers(part)[-2] for part in references.split(64)])

    def layers(self, images):
        heard = []

        def listen(module, inputs, output):
            heard.append((inputs[0] if module is self.head else output).flatten(1))

        with ExitStack() as hooks:
            for module in (*self.stages, self.head):
                hooks.enter_context(module.register_forward_hook(listen))
            logits = self.model(images)
        return *heard, logits

    def directions(self, image, label):
        image = image[None].clone().requires_grad_()
        before = self.layers(image)
        (gradient,) = torch.autograd.grad(F.cross_entropy(before[-1].double(), label[None]), image)
        with torch.no_grad():
            afters = [self.layers(image + step * gradient.sign()) for step in self.steps]
            return [a - b for after in afters for a, b in zip(after, before, strict=True)]

    def features(self, image, perturbed_copies):
        with torch.no_grad():
            *_, embedding, logits = self.layers(image[None])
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
