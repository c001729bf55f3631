"""What one run logged, whichever trainer wrote it."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from scaling_laws.tables.columns import loss_candidates, plain

MOST_POINTS = 1000
"""A longer curve is thinned to about this many points."""


@dataclass
class RunLog:
    settings: dict[str, Any] = field(default_factory=dict)
    series: dict[str, list[tuple[float, float]]] = field(default_factory=lambda: defaultdict(list))
    """Each logged name's steps and values."""
    state: str | None = None
    """None where the log cannot tell whether its run finished."""

    def add(self, name: str, step: float, value: float) -> None:
        """As in TensorBoard, a step that comes again replaces what followed it the first time."""
        points = self.series[name]
        while points and points[-1][0] >= step:
            points.pop()
        points.append((step, value))

    def extend(self, later: "RunLog", prefix: str = "") -> None:
        self.settings |= later.settings
        # transformers opens a new file for an evaluation after training.
        self.state = later.state or (self.state if self.state == "finished" else None)
        for name, points in later.series.items():
            for step, value in points:
                self.add(prefix + name, step, value)

    def is_replaced_by(self, later: "RunLog") -> bool:
        """Whether the later log starts the run afresh."""
        shared = [name for name in loss_candidates(list(self.series)) if name in later.series]
        return bool(shared) and all(
            later.series[name][0][0] <= self.series[name][0][0] < self.series[name][-1][0]
            for name in shared
        )

    def rate_names(self) -> list[str]:
        """The series that are learning rates, such as Lightning's `lr-AdamW`."""
        return [
            name for name in self.series if re.search(r"(^|_)(lr|learning_rate)($|_)", plain(name))
        ]

    def rates(self) -> list[float]:
        return [value for name in self.rate_names()[:1] for _, value in self.series[name]]

    def steps(self) -> np.ndarray:
        """Those of its longest series."""
        return np.array([step for step, _ in max(self.series.values(), key=len, default=[])])

    def frame(self) -> pd.DataFrame:
        """A row for each step. A loss that ends as NaN becomes infinite: its run diverged."""
        columns = {}
        for name, (*points, (end, last)) in self.series.items():
            stride = len(points) // MOST_POINTS + 1
            kept = {step: value for step, value in points[::stride] if math.isfinite(value)}
            diverged = math.isnan(last) and loss_candidates([name])
            columns[name] = pd.Series(kept | {end: math.inf if diverged else last})
        return pd.DataFrame(columns).sort_index()
