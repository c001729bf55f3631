"""Loss curves of made-up runs, under any schedule."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

SCHEDULES = {
    "wsd": lambda share: np.minimum(1, (1 - share) / 0.2),
    "cosine": lambda share: 0.1 + 0.9 * np.cos(np.pi * share / 2) ** 2,
    "linear": lambda share: 1 - share,
    "square root": lambda share: 1 - np.sqrt(np.maximum(share - 0.9, 0) / 0.1),
    "steps": lambda share: np.select([share < 0.8, share < 0.9], [1, 0.316], 0.1),
    "constant": np.ones_like,
}


@dataclass(frozen=True)
class World:
    """Chinchilla's law in the area under the learning rate, plus a loss that the rate holds up."""

    schedule: str = "wsd"
    floor: float = 1.8
    alpha: float = 0.34
    beta: float = 0.36
    anneal: float = 0.15
    """What the cooldown gains at 100M parameters, and then its power of the size."""
    anneal_power: float = -0.05
    noise: float = 0.001
    luck: float = 0.002
    points: int = 200

    def loss(self, params, tokens):
        """The tokens at each point, and the loss there without noise."""
        share = np.arange(1, self.points + 1) / self.points
        rate = SCHEDULES[self.schedule](share - 0.5 / self.points)
        area = tokens * np.cumsum(rate) / self.points
        lagging = pd.Series(rate).ewm(span=1 + self.points / 50).mean().to_numpy()
        held_up = self.anneal * (params / 1e8) ** self.anneal_power * lagging**0.7
        law = 0.8 * (params / 1e8) ** -self.alpha + 0.8 * (area / 2e9) ** -self.beta
        return share * tokens, self.floor + law + held_up

    def curve(self, params, tokens, random):
        at, loss = self.loss(params, tokens)
        wander = np.cumsum(random.normal(0, self.luck / 2 / self.points**0.5, self.points))
        loss = loss * np.exp(random.normal(0, self.luck) + wander)
        logged = loss * np.exp(random.normal(0, self.noise, self.points))
        run = f"{params:.3g}-{tokens:.3g}"
        columns = {"run": run, "params": params, "tokens": at, "loss": logged, "true": loss}
        return pd.DataFrame(columns)

    def sweep(self, random, sizes=(25e6, 50e6, 1e8, 2e8), ratios=(10, 20, 40)):
        curves = [self.curve(size, size * ratio, random) for size in sizes for ratio in ratios]
        return pd.concat(curves, ignore_index=True).drop(columns="true")


def random_world(random):
    return World(
        schedule=random.choice([*SCHEDULES]),
        floor=random.choice([0.7, 1.8]),
        alpha=random.uniform(0.2, 0.45),
        beta=random.uniform(0.2, 0.55),
        anneal=random.uniform(0.05, 0.25),
        anneal_power=random.uniform(-0.2, 0.05),
        noise=random.choice([0.0005, 0.003, 0.015]),
        points=int(random.choice([40, 200, 1000])),
    )
