"""A picture of a flagged image: itself, its explanation, and the nearest reference."""

import hashlib
import os
import re
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from exaid_agd.atomic import atomic_path
from exaid_agd.data.images import to_bytes
from exaid_agd.explain import best_explainer
from exaid_agd.guard.guard import Guard

BACKGROUND = 16
PANEL, MARGIN, CAPTION = 256, 8, 22  # In pixels.
FOR, AGAINST = (178, 24, 43), (33, 102, 172)


class Illustrator:
    def __init__(self, guard: Guard, folder: Path) -> None:
        self.classifier, self.references = guard.classifier, guard.contents.references
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        pixels = self.references.pixels
        background = pixels[:: max(1, len(pixels) // BACKGROUND)][:BACKGROUND]
        self.explain = best_explainer(self.classifier, background.shape)(
            self.classifier, background
        )

    def draw(self, source: str, pixels: Tensor) -> Path:
        """Named after the source file and a hash of its path, so that no two collide."""
        observed = self.classifier.observe(pixels[None])
        label, row = int(observed.predicted), int(self.references.nearest(observed))
        explanation = self.explain(pixels[None], [label])[0].cpu()
        panels = {
            f"Image, classified as {label}": pixels,
            f"Red speaks for {label}, blue against": _coloured(explanation.sum(0)),
            f"Nearest reference, of class {int(self.references.classes[row])}": (
                self.references.pixels[row]
            ),
        }
        stem = re.sub(r"[^\w-]", "_", Path(source).stem)[:48]
        path = self.folder / f"{stem}-{hashlib.sha256(os.fsencode(source)).hexdigest()[:8]}.png"
        with atomic_path(path) as temporary:
            _side_by_side(panels).save(temporary, "PNG")
        return path


def _coloured(heat: Tensor) -> Tensor:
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
        image = Image.fromarray(to_bytes(pixels).expand(3, -1, -1).permute(1, 2, 0).numpy())
        left = MARGIN + place * step
        page.paste(image.resize((size[0], size[1]), Image.Resampling.NEAREST), (left, CAPTION))
        ImageDraw.Draw(page).text((left, 3), caption, "black", font_size=13)
    return page
