"""Hydra takes plug-ins only from its `hydra_plugins` namespace."""

from exaid_agd.cli import sweeper


class GridSweeper(sweeper.GridSweeper):
    pass
