"""Click logs whose truth is known, each with a difficulty of its own."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Draws = np.random.Generator
START = 1_700_000_000


def zipf(draws: Draws, ids: int, rows: int, exponent: float = 1) -> NDArray[np.int64]:
    chances = 1 / np.arange(1, ids + 1) ** exponent
    return draws.permutation(ids)[draws.choice(ids, rows, p=chances / chances.sum())]


def named(prefix: str, ids: NDArray[np.int64]) -> NDArray[np.str_]:
    return np.char.add(prefix, ids.astype(str))


def labelled(draws: Draws, logits: NDArray[np.float64], **columns: object) -> pd.DataFrame:
    labels = draws.random(len(logits)) < 1 / (1 + np.exp(-logits))
    return pd.DataFrame({"label": labels.astype(int), **columns})


def interactions(draws: Draws, rows: int) -> pd.DataFrame:
    """Tastes of users for items, a pair of small columns, and numbers that matter only together."""
    user, item = zipf(draws, rows // 100, rows, 0.6), zipf(draws, 300, rows, 0.6)
    device, place = draws.integers(6, size=rows), draws.integers(12, size=rows)
    price, age = draws.lognormal(3, 1, rows), draws.integers(18, 80, rows)
    tastes = draws.normal(size=(rows // 100, 3))[user] * draws.normal(size=(300, 3))[item]
    logits = 0.6 * tastes.sum(1) + 0.4 * draws.normal(size=300)[item] - 1
    logits += 0.8 * draws.normal(size=(6, 12))[device, place]
    logits += 0.7 * np.where(age < 35, -1, 1) * (np.log(price) - 3)
    ids = {"user": user, "item": item, "device": device, "place": place}
    texts = {name: named(name[0], values) for name, values in ids.items()}
    return labelled(draws, logits, **texts, price=price.round(2), age=age)


def drift(draws: Draws, rows: int) -> pd.DataFrame:
    """Items arrive and fade, the categories' appeal wanders, and the hour of the day matters."""
    progress = np.arange(rows) / rows
    time = START + (progress * 60 * 86_400).astype(int)
    item = (progress * 1000 + 2000 - np.minimum(draws.exponential(400, rows), 2000)).astype(int)
    user, category = zipf(draws, rows // 20, rows, 0.8), draws.integers(30, size=rows)
    walks = draws.normal(0, 0.12, size=(30, 60)).cumsum(1) + draws.normal(0, 0.3, size=(30, 1))
    logits = walks[category, (60 * progress).astype(int)] + 0.4 * np.sin(time * 2 * np.pi / 86_400)
    logits += 0.7 * draws.normal(size=3001)[item] + 0.6 * draws.normal(size=rows // 20)[user] - 1.5
    texts = {"user": named("u", user), "item": named("i", item), "category": named("c", category)}
    return labelled(draws, logits, time=pd.to_datetime(time, unit="s"), **texts)


def rare_ids(draws: Draws, rows: int) -> pd.DataFrame:
    """Most ids come once or twice, one column is noise, and all effects add up."""
    logits, columns = np.full(rows, -2.0), {}
    for name, ids, effect in [("user", rows, 0.8), ("item", rows // 4, 0.8), ("page", rows, 0)]:
        values = zipf(draws, ids, rows)
        logits += effect * draws.normal(size=ids)[values]
        columns[name] = named(name[0], values)
    tags = np.stack([zipf(draws, 200, rows, 0.7) for _ in range(3)], 1)
    visits = np.where(draws.random(rows) < 0.2, np.nan, draws.geometric(0.1, rows))
    logits += 0.3 * draws.normal(size=200)[tags].sum(1) + np.nan_to_num(0.3 * np.log(visits))
    bags = ["|".join(each) for each in named("t", tags)]
    return labelled(draws, logits, **columns, tags=bags, visits=visits)


def steps(draws: Draws, rows: int) -> pd.DataFrame:
    """Numbers with thresholds and bumps, as trees like them, and few ids."""
    x, shop = draws.normal(size=(8, rows)), zipf(draws, 50, rows)
    logits = 1.2 * (x[0] > 0.5) - 1.0 * (abs(x[1]) < 0.4) + 0.8 * np.sin(2 * x[2]) + 0.3 * x[3]
    logits += 1.0 * ((x[4] > 0) & (x[5] > 0)) + 0.4 * draws.normal(size=50)[shop] - 1
    scales = [1, 100, 0.01, 5, 1, 1000, 1, 1]
    numbers = {f"x{i}": ((x[i] + i) * scale).round(5) for i, scale in enumerate(scales)}
    return labelled(draws, logits, shop=named("s", shop), **numbers)


def wide(draws: Draws, rows: int) -> pd.DataFrame:
    """A tenth of the rows, and many numbers that each matter a little."""
    x = draws.normal(size=(100, rows // 10))
    numbers = {f"x{i}": column.round(4) for i, column in enumerate(x)}
    return labelled(draws, draws.normal(0, 0.15, 100) @ x, **numbers)


def rare_clicks(draws: Draws, rows: int) -> pd.DataFrame:
    """About one row in a hundred is positive."""
    ad, site, x = zipf(draws, 500, rows), zipf(draws, 50, rows), draws.normal(size=(3, rows))
    logits = 0.8 * draws.normal(size=500)[ad] + 0.5 * draws.normal(size=50)[site] - 5.3
    logits += 0.6 * x[0] - 0.4 * np.maximum(x[1], 0)
    numbers = {f"x{i}": column.round(4) for i, column in enumerate(x)}
    return labelled(draws, logits, ad=named("a", ad), site=named("s", site), **numbers)


KINDS: dict[str, Callable[[Draws, int], pd.DataFrame]] = {
    kind.__name__: kind for kind in (interactions, drift, rare_ids, steps, wide, rare_clicks)
}
