"""A picture of a flagged image: itself, its explanation, and the nearest reference."""

import hashlib
import os
import re
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from exaid_agd.atomic import atomic_path
from exaid_agd.classifier import Classifier
from exaid_agd.data.decode import to_pillow
from exaid_agd.detectors.tools.references import References
from exaid_agd.explain import Explainer, best_explainer
from exaid_agd.guard.guard import Guard
from exaid_agd.text import printable

BACKGROUND = 16
PANEL, MARGIN, CAPTION = 256, 8, 22  # In pixels.
LONGEST_NAME = 20
FOR, AGAINST = (178, 24, 43), (33, 102, 172)


def explainer_for(classifier: Classifier, references: References, count: int) -> Explainer:
    background = references.pixels[:: max(1, len(references.pixels) // count)][:count]
    return best_explainer(classifier, background.shape)(classifier, background)


class Illustrator:
    def __init__(self, guard: Guard, folder: Path) -> None:
        self.classifier, self.references = guard.classifier, guard.contents.references
        self.folder, self.class_name = folder, guard.contents.class_name
        folder.mkdir(parents=True, exist_ok=True)
        self.explain = explainer_for(self.classifier, self.references, BACKGROUND)

    def draw(self, source: str, pixels: Tensor) -> Path:
        """Named after the source file and a hash of its path, so that no two collide."""
        observed = self.classifier.observe(pixels[None])
        label, row = int(observed.predicted), int(self.references.nearest(observed))
        explanation = self.explain(pixels[None], [label])[0]
        claimed, nearest = (
            printable(self.class_name(each))[:LONGEST_NAME] or f"class {each}"
            for each in (label, int(self.references.classes[row]))
        )
        panels = {
            f"Classified as {claimed}": pixels,
            "Red speaks for that class, blue against": coloured(explanation),
            f"Nearest reference: {nearest}": self.references.pixels[row],
        }
        stem = re.sub(r"[^\w-]", "_", Path(source).stem)[:48]
        path = self.folder / f"{stem}-{hashlib.sha256(os.fsencode(source)).hexdigest()[:8]}.png"
        with atomic_path(path) as temporary:
            _side_by_side(panels).save(temporary, "PNG")
        return path


def coloured(explanation: Tensor) -> Tensor:
    """An RGB picture of a map (C, H, W)."""
    heat = explanation.sum(0).cpu()
    strength = (heat / (heat.abs().quantile(0.99) + 1e-30)).clamp(-1, 1)
    red, blue = torch.tensor([FOR, AGAINST]).view(2, 3, 1, 1) / 255
    colour = torch.where(strength > 0, red, blue)
    return torch.lerp(torch.ones_like(colour), colour, strength.abs())


def _side_by_side(panels: dict[str, Tensor]) -> Image.Image:
    height, width = next(iter(panels.values())).shape[1:]
    size = [max(1, side * PANEL // max(height, width)) for side in (width, height)]
    step = PANEL + MARGIN
    page = Image.new("RGB", (len(panels) * step + MARGIN, CAPTION + size[1] + MARGIN), "white")
    for place, (caption, pixels) in enumerate(panels.items()):
        image = to_pillow(pixels)
        left = MARGIN + place * step
        page.paste(image.resize((size[0], size[1]), Image.Resampling.NEAREST), (left, CAPTION))
        ImageDraw.Draw(page).text((left, 3), caption, "black", font_size=13)
    return page
