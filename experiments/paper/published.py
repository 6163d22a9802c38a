"""Published results for this study. All were copied from secondary sources; none was rerun.

Known reasons for differences from ours:

- The authors' 2020 code tempered the weights as it resampled. Ours does not, and nor does their
  current library, so both lose the true goal more often than the paper reports.
- The paper has hand-written heuristics for the taxi and the mazes, where we have h_add.
- Our Bayesian IRL samples by random walks and learns something where the paper's stays at the
  prior. Its Q3 in Taxi is lower than the paper's, even with exact values; we have not traced why.
- Our PRP proves its costs optimal, and avoids most planner calls.
"""

from typing import NamedTuple

type Quartiles = tuple[float, float, float]


class PublishedRow(NamedTuple):
    """One method's published results in one domain; None marks a value that was not published."""

    p: Quartiles  # the posterior of the true goal
    top1: Quartiles | None = None  # a tie counts as a win
    start_seconds: float | None = None
    marginal_seconds: float | None = None
    average_seconds: float | None = None
    nodes: int | None = None


# Table 1 of Zhi-Xuan et al. (2020), under the names of our methods that follow theirs. Our copy
# has no Intrusion Detection rows.
PAPER = {
    "taxi": {
        "sips-paper": PublishedRow((0.44, 0.50, 0.62), (0.53, 0.56, 0.67), 13.0, 1.80, 2.55, 1429),
        "birl-sampled": PublishedRow((0.34, 0.35, 0.79), (0.33, 0.42, 0.92), 2.22, 0.00, 0.16, 10_000),
        "birl-oracle-sampled": PublishedRow((0.37, 0.47, 0.81), (0.42, 0.44, 0.86), 1.63, 0.00, 0.12, 2500),
    },
    "doors-keys-gems": {
        "sips-paper": PublishedRow((0.37, 0.51, 0.61), (0.74, 0.74, 0.74), 3.30, 0.70, 0.86, 2099),
        "birl-sampled": PublishedRow((0.33, 0.33, 0.33), (0.33, 0.33, 0.33), 3326, 0.12, 154, 250_000),
        "birl-oracle-sampled": PublishedRow((0.37, 0.36, 0.42), (0.44, 0.60, 0.80), 150, 0.12, 7.01, 10_000),
    },
    "block-words": {
        "sips-paper": PublishedRow((0.47, 0.83, 0.90), (0.78, 0.84, 0.91), 20.8, 2.46, 4.15, 2506),
        "birl-sampled": PublishedRow((0.20, 0.20, 0.21), (0.42, 0.49, 0.56), 687, 0.27, 63.6, 250_000),
        "birl-oracle-sampled": PublishedRow((0.20, 0.29, 0.45), (0.73, 0.8, 0.96), 22.2, 0.05, 2.12, 10_000),
    },
}

# A course replication that ran the authors' code once on each trajectory.
REPLICATION = {
    ("taxi", "optimal"): {
        "sips-paper": PublishedRow((0.35, 0.46, 0.53), nodes=1380),
        "prp": PublishedRow((0.33, 0.36, 0.44), nodes=6774),
    },
    ("taxi", "suboptimal"): {
        "sips-paper": PublishedRow((0.35, 0.39, 0.47), nodes=1873),
        "prp": PublishedRow((0.33, 0.35, 0.53), nodes=8771),
    },
    ("block-words", "optimal"): {
        "sips-paper": PublishedRow((0.41, 0.69, 0.73), nodes=2176),
        "prp": PublishedRow((0.38, 0.77, 0.91), nodes=3962),
    },
    ("block-words", "suboptimal"): {
        "sips-paper": PublishedRow((0.49, 0.80, 0.82), nodes=2957),
        "prp": PublishedRow((0.36, 0.77, 0.90), nodes=5657),
    },
    ("intrusion-detection", "optimal"): {
        "sips-paper": PublishedRow((0.68, 0.99, 1.00), nodes=14_350),
        "prp": PublishedRow((0.17, 0.59, 0.87), nodes=43_864),
    },
    ("intrusion-detection", "suboptimal"): {"sips-paper": PublishedRow((0.48, 0.98, 1.00), nodes=13_442)},
}

# Top-1 at Q3, from Table 1.1b of Zhi-Xuan's thesis (MIT, 2025). Its other heuristic for the mazes
# is maze distance, which is what we assume, so that cell has no counterpart here.
_COLUMNS = ("matched", "r 1", "r 4", "q 0.8", "q 0.9", "γ 0.5", "γ 0.02", "Boltzmann", "optimal")
ROBUSTNESS = {
    "doors-keys-gems": dict(zip(_COLUMNS, (0.73, 0.60, 0.73, 0.53, 0.60, 0.67, 0.77, 0.58, 0.80), strict=True)),
    "block-words": {
        **dict(zip(_COLUMNS, (0.87, 0.90, 0.90, 0.70, 0.83, 0.83, 0.87, 0.82, 0.80), strict=True)),
        "goal count": 0.43,
    },
}
