"""The W&B workspace for this project's runs."""

from typing import Any

from exaid_agd.errors import InputError


def build_dashboard(entity: str, project: str) -> Any:
    """Its `save` needs a server and a key."""
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as workspaces
    except ImportError as error:
        raise InputError("The dashboard needs: pip install 'exaid-agd[dashboard]'") from error

    def worst(metric: str, title: str, way: Any = "min") -> Any:
        return panels.BarPlot(
            title=title, metrics=[metric], groupby="detector", groupby_aggfunc=way
        )

    def scatter(title: str, x: Any, y: str) -> Any:
        return panels.ScatterPlot(title=title, x=x, y=panels.SummaryMetric(y), log_x=True)

    sections = {
        "Detectors": [
            worst("auroc", "Worst AUROC"),
            worst("auroc", "Mean AUROC", "mean"),
            worst("tpr", "Worst detection at the threshold"),
            worst("fpr", "False alarms", "mean"),
            worst("evasion", "Most attacks that get through", "max"),
        ],
        "Trade-offs": [
            scatter("AUROC against the budget", panels.Config("noise"), "auroc"),
            scatter("AUROC against cost", panels.SummaryMetric("ms_per_image"), "auroc"),
        ],
        "Training": [
            panels.LinePlot(title=f"Loss: {name}", x=f"{name}/epoch", y=[f"{name}/loss"])
            for name in ("classifier", "opinion", "heads")
        ],
        "Sweep summaries": [
            panels.WeavePanelSummaryTable(table_name="tables/leaderboard"),
            panels.MediaBrowser(media_keys=["figures/noise", "figures/heat_map", "gallery"]),
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="exaid_agd",
        sections=[
            workspaces.Section(name=name, panels=own, is_open=True)
            for name, own in sections.items()
        ],
    )
