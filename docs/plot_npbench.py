"""Draws npbench.svg from npbench.csv: `python docs/plot_npbench.py`. Needs matplotlib."""

import csv
from pathlib import Path

import matplotlib.pyplot as plt

DATA = Path(__file__).with_name("npbench.csv")
MARKERS = {"Numba": "x", "Numba port": "s", "JAX port": "^", "Pythran port": "v", "DaCe port": "D"}

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sot", "font.size": 8})
rows = sorted(csv.DictReader(DATA.read_text().splitlines()), key=lambda row: float(row["sot"]))
figure, axes = plt.subplots(figsize=(7, 9), layout="constrained")
widths = [float(row["sot"]) - 1 for row in rows]
axes.barh([row["kernel"] for row in rows], widths, left=1, color="#b9d4ee", label="sot")
for peer, marker in MARKERS.items():
    points = [(float(row[peer]), place) for place, row in enumerate(rows) if row[peer]]
    axes.scatter(*zip(*points, strict=True), marker=marker, s=12, label=peer, zorder=2)
axes.axvline(1, color="black", linewidth=0.6)
axes.set(xscale="log", xlabel="Speed-up over NumPy", ylim=(-1, len(rows)))
axes.xaxis.set_major_formatter("{x:g}x")
axes.legend(loc="lower right")
figure.savefig(DATA.with_suffix(".svg"), metadata={"Date": None})
