"""AUROC against the attack's budget."""

import base64
import io
from collections.abc import Sequence

from exaid_agd.attacks.attack import describe_budget
from exaid_agd.experiment.results import Result
from exaid_agd.report.tables import attack_family, detector_label


def noise_figure(results: Sequence[Result]) -> str | None:
    """An SVG in base64, with a panel per budgeted attack, or None if there is nothing to draw."""
    panels: dict[str, dict[str, list[Result]]] = {}
    for result in sorted(results, key=lambda result: result.identity["noise"] or 0):
        if result.status == "ok" and result.identity["noise"]:
            lines = panels.setdefault(attack_family(result), {})
            lines.setdefault(detector_label(result), []).append(result)
    swept = {name: lines for name, lines in panels.items() if max(map(len, lines.values())) > 1}
    if not (panels := swept or panels):
        return None
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.2 + 3.8 * len(panels), 3.6), layout="constrained")
    colours = {
        name: f"C{i % 10}" for i, name in enumerate(dict.fromkeys(map(detector_label, results)))
    }
    handles = {}
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for panel, (attack, lines) in zip(axes, panels.items(), strict=True):
        for name, points in lines.items():
            budgets = [point.identity["noise"] for point in points]
            value, low, high = (
                [p.metrics[f"auroc{end}"] for p in points] for end in ("", "_low", "_high")
            )
            (handles[name],) = panel.plot(budgets, value, "o-", color=colours[name], markersize=4)
            panel.fill_between(budgets, low, high, color=colours[name], alpha=0.12, linewidth=0)
        ticks = sorted({point.identity["noise"] for points in lines.values() for point in points})
        panel.axhline(0.5, color="grey", linestyle=":")
        panel.set(xscale="log", xlabel="Budget per pixel", ylim=(0, 1.02))
        panel.set_xticks(ticks, map(describe_budget, ticks))
        panel.minorticks_off()
        panel.set_title(attack, parse_math=False)
    axes[0].set_ylabel("AUROC")
    legend = figure.legend(handles.values(), handles, loc="outside right center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg")
    return base64.b64encode(svg.getvalue()).decode()
