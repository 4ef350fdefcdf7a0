"""Draw the JSON of `make bench-peers`: chart.py FIGURES.json CHART.svg (or .png)."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

STYLES = {
    "lockyard": ("Lockyard, MariaDB", "#0b5cad"),
    "lockyard-mysql": ("Lockyard, MySQL", "#5b9bd5"),
    "lockyard-sqlite": ("Lockyard, SQLite", "#a9cbec"),
    "etcd": ("etcd", "#d98324"),
    "zookeeper": ("ZooKeeper", "#777777"),
}

if len(sys.argv) != 3 or not Path(sys.argv[1]).is_file() or not sys.argv[2]:
    sys.exit("usage: make bench-chart BENCH_OUT=FIGURES.json CHART=CHART.svg")
entries = json.loads(Path(sys.argv[1]).read_text())
names = [name for name in STYLES if any(name in entry["rates"] for entry in entries.values())]

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lockyard", "font.size": 9})
lines = (len(entries) + 1) // 2
size = 9, 0.5 + lines * (0.5 + 0.25 * len(names))
figure = plt.figure(figsize=size, layout="constrained")
figure.suptitle("Acquire and release, cycles a second. Each panel has its own scale.")
for place, (key, entry) in enumerate(entries.items(), 1):
    panel = figure.add_subplot(lines, 2, place)
    rates = [entry["rates"].get(name, 0) for name in names]
    labels, colours = zip(*(STYLES[name] for name in names), strict=True)
    bars = panel.barh(labels, rates, color=colours)
    panel.bar_label(bars, [f"{rate:,.0f}" if rate else "n/a" for rate in rates], padding=3)
    panel.set_title(f"{key}: {entry['ratio']:.2f} times the better peer", loc="left", size=10)
    panel.set(xticks=[], xlim=(0, max(rates) * 1.2))
    panel.invert_yaxis()
    panel.tick_params(length=0)
    panel.spines[["top", "right", "bottom"]].set_visible(False)
figure.savefig(sys.argv[2], dpi=130, metadata={"Date": None, "Creator": None})
