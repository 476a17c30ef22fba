"""How each detector is drawn, in every figure of every report."""

import zlib
from typing import Any

from exaid_agd.report.grid import Grid, grouped

# Okabe and Ito's palette, and Tol's muted one, are both safe for the colour-blind. Relatives share
# a colour, and no two detectors share a colour and a marker.
LOOKS = {
    "fused": ("#000000", "o"),
    "agd": ("#D55E00", "s"),
    "exaid_unknown": ("#0072B2", "^"),
    "exaid_familiar": ("#0072B2", "v"),
    "second_opinion": ("#56B4E9", "D"),
    "margin": ("#999999", "x"),
    "anr": ("#E69F00", "P"),
    "mahalanobis": ("#009E73", "<"),
    "mahalanobis_unsupervised": ("#009E73", ">"),
    "lid": ("#CC79A7", "p"),
    "lid_unsupervised": ("#CC79A7", "h"),
    "rand1": ("#999933", "+"),
    "median": ("#882255", "d"),
    "feature_squeezing": ("#882255", "X"),
    "dknn": ("#332288", "1"),
}
SECOND_OF_A_COLOUR = ("exaid_familiar", "mahalanobis_unsupervised", "lid_unsupervised", "median")
FOR_PLUGINS = ("#AA4499", "#44AA99", "#CC6677", "#117733")
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
# For the lines of an ablation, which are all one detector's.
FOR_SLICES = [
    {"color": colour, "marker": marker, "linestyle": dashes, "markersize": 4}
    for colour in ("#D55E00", "#0072B2", "#009E73", "#000000")
    for marker, dashes in zip("so^", DASHES, strict=False)
]


def styles_of(grid: Grid) -> dict[str, dict[str, Any]]:
    """Matplotlib's line properties by label. A detector's variants differ in their dashes."""
    styles = {}
    for name, labels in grouped(grid.detectors, lambda d: grid.of(d)[0].job["detector"]).items():
        own = FOR_PLUGINS[zlib.crc32(name.encode(errors="replace")) % len(FOR_PLUGINS)]
        colour, marker = LOOKS.get(name, (own, "*"))
        for place, label in enumerate(labels, name in SECOND_OF_A_COLOUR):
            dashes = DASHES[place % len(DASHES)]
            styles[label] = {
                "color": colour,
                "marker": marker,
                "linestyle": dashes,
                "markersize": 4,
            }
    return styles
