"""The one table of comparisons with peers, and its plot."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from tools import Samples, figure, header, row

MORE_IS_BETTER = ("tasks/s", "million/s", "GiB/s")
COLUMNS = ("Work", "Unit", "Fairing", "Peer", "Its figure", "Times better")


@dataclass
class Comparison:
    work: str
    unit: str
    ours: Samples
    peer: str
    theirs: Samples

    @property
    def ratios(self) -> Samples:
        """Each is of two measures that were taken one after the other."""
        pairs = zip(self.ours.values, self.theirs.values, strict=True)
        return Samples([ours / theirs if self.unit in MORE_IS_BETTER else theirs / ours for ours, theirs in pairs])

    @property
    def spread(self) -> tuple[float, float]:
        """The middle 80% of the ratios, or all of a few."""
        values = self.ratios.values
        cuts = statistics.quantiles(values, n=10) if len(values) >= 20 else values
        return min(cuts), max(cuts)

    def print(self) -> None:
        low, high = map(figure, self.spread)
        ratio = f"**{figure(self.ratios.median)}**" + f" ({low} to {high})" * (low != high)
        row(self.work, self.unit, figure(self.ours.median), self.peer, figure(self.theirs.median), ratio)


comparisons: list[Comparison] = []


def compare(work: str, unit: str, ours: Samples, peer: str, theirs: Samples) -> None:
    comparisons.append(Comparison(work, unit, ours, peer, theirs))
    print(f"{work}: {ours} against {theirs} {unit}", flush=True)


def print_table() -> None:
    header(*COLUMNS)
    for comparison in comparisons:
        comparison.print()


def plot(path: Path) -> None:
    import matplotlib.pyplot as plt

    ranked = sorted(comparisons, key=lambda each: each.ratios.median)
    _, axes = plt.subplots(figsize=(9, 1 + len(ranked) / 5.5), layout="constrained")
    for at, each in enumerate(ranked):
        colour = "#1a7f37" if each.ratios.median >= 1 else "#cf222e"
        axes.plot(each.spread, [at, at], color=colour, alpha=0.4, linewidth=3)
        axes.plot(each.ratios.median, at, "o", color=colour, markersize=4)
    labels = [f"{each.work} | {each.peer}".replace("`", "") for each in ranked]
    axes.set_yticks(range(len(ranked)), labels, fontsize=8)
    axes.set(xscale="log", ylim=(-1, len(ranked)), xlabel="Times better than the peer")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.axvline(2, color="grey", linewidth=0.8, linestyle=":")
    axes.grid(axis="y", alpha=0.2)
    path.parent.mkdir(exist_ok=True)
    plt.savefig(path, dpi=100)
