"""Simulates reports whose truth is known. Run this file to get the figures in docs/reports.md."""

import numpy as np

from losslab.compare.intervals import Repeat, Sample, interval

CASES = ("equal", "unequal", "shared seed", "unpaired", "accuracy", "skewed", "folds")


def draw(case, rows, repeats, random):
    """The scores of identical methods, as an array of shape (rows, repeats)."""
    noise = random.normal(size=(rows, repeats))
    if case in ("unequal", "unpaired"):
        return noise * np.geomspace(1, 10, rows)[:, None]
    if case == "shared seed":
        return noise + 2 * random.normal(size=repeats)
    if case == "accuracy":
        return random.binomial(100, 0.9, noise.shape) / 100
    if case == "skewed":
        return np.exp(noise)
    if case == "folds":  # A row's folds have a correlation of 1 / k, as Nadeau and Bengio assume.
        return noise + random.normal(size=(rows, 1)) / np.sqrt(repeats - 1)
    return noise


def sample_of(case, row, scores):
    if case == "folds":
        return Sample({Repeat(0, fold): each for fold, each in enumerate(scores)}, len(scores))
    if case == "unpaired":  # Each row has its own seeds, and the noisiest have the fewest.
        scores = scores[: max(2, len(scores) - row)]
        return Sample({Repeat((row, seed), None): each for seed, each in enumerate(scores)})
    return Sample({Repeat(seed, None): each for seed, each in enumerate(scores)})


def fraction_worse(case, rows, repeats, reports, effect=0):
    """How often any row is called worse, or the first one is if it is truly worse by `effect`."""
    random, count = np.random.default_rng([rows, repeats]), 0
    for _ in range(reports):
        scores = draw(case, rows, repeats, random)
        scores[0] += effect
        samples = [sample_of(case, row, each) for row, each in enumerate(scores.tolist())]
        best = min(samples, key=lambda each: sum(each.units.values()) / len(each.units))
        judged = samples[:1] if effect else samples
        count += any(interval(each, best, rows).low > 0 for each in judged if each is not best)
    return count / reports


if __name__ == "__main__":
    for case in CASES:
        found = [fraction_worse(case, k, n, 4000) for k in (3, 5, 10) for n in (2, 3, 5, 10)]
        print(f"| {case} | {min(found):.1%} | {max(found):.1%} |", flush=True)
    for effect in (2, 5):
        for k in (3, 10):
            power = [f"{fraction_worse('equal', k, n, 2000, effect):.0%}" for n in (2, 3, 5, 10)]
            print(f"| {effect} | {k} | {' | '.join(power)} |", flush=True)
