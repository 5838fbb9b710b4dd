"""The sentences around a table: what it shows, and what a reader must know to trust it."""

from losslab.compare.more_seeds import seed_commands
from losslab.compare.origin import Code
from losslab.compare.ranking import Ranking
from losslab.compare.summary import shared_axis, shown_keys

# These data settings change how a model is trained, and not which samples it is scored on.
SAME_SAMPLES = {"batch_size", "train_size", "num_workers", "cache_mb", "steps_per_epoch", "size"}
SAME_SAMPLES |= {"crop", "channels", "ignore", "keep"}


def heading(ranking: Ranking) -> str:
    better = "lower" if ranking.monitor.mode == "min" else "higher"
    where = f"each run's best {shared_axis(ranking.records)}"
    if any(group.is_cross_validation for group in ranking.groups):
        where += " (for cross-validation, at the best of the folds' mean curve)"
    return f"Ranked by {ranking.monitor.metric} ({better} is better) at {where}."


def notes(ranking: Ranking) -> list[str]:
    return [*method_notes(ranking), *code_notes(ranking), *data_notes(ranking), *cautions(ranking)]


def method_notes(ranking: Ranking) -> list[str]:
    found = []
    if any(len(group.averaged) > 1 for group in ranking.groups):
        found.append("Scores are the mean ± the standard deviation of n runs.")
    if paired := {each.interval.is_paired for each in ranking.comparisons if each.interval}:
        unit = "fold" if ranking.groups[0].is_cross_validation else "seed"
        how = f"paired by {unit}" if True in paired else "unpaired"
        how += " where the repeats match" if len(paired) > 1 else ""
        found.append(f"Intervals are {how}, and allow for picking the best row.")
    if any(each.verdict == "unclear" for each in ranking.comparisons):
        found.append("unclear: the row cannot be told apart from the best. More runs may decide.")
    return found


def code_notes(ranking: Ranking) -> list[str]:
    codes: dict[str, list[Code]] = {}
    for group in sorted(ranking.groups, key=lambda group: group.code):
        for record in group.records:
            if group.code and record.rows and record.code not in codes.setdefault(group.code, []):
                codes[group.code].append(record.code)
    found = []
    for label, own in codes.items():
        facts = []
        for earlier in list(codes)[: list(codes).index(label)]:
            files = {name for a in own for b in codes[earlier] for name in a.differing_files(b)}
            if files:
                facts.append(f"differs from {earlier} in {', '.join(sorted(files))}")
                break
        if not own[0].versions:
            commit = f" (commit {own[0].commit[:8]})" if own[0].commit else ""
            facts.append(f"was not recorded{commit}")
        elif len(own[0].versions) > 1:
            edited = Code(own[0].versions[:-1]).differing_files(Code(own[0].versions[1:]))
            facts.append(f"was edited before a resume, in {', '.join(sorted(set(edited)))}")
        if facts:
            found.append(f"Code {label} {', and '.join(facts)}.")
    return found


def data_notes(ranking: Ranking) -> list[str]:
    data = {group.data: group.records[0].data for group in ranking.groups if group.data}
    found = [
        f"Data {label} is {each.description}, fingerprint {(each.fingerprint or 'unknown')[:8]}."
        for label, each in sorted(data.items())
    ]
    keys = [key for key in shown_keys(ranking.records) if key.startswith("data.")]
    causes = [key for key in keys if key.removeprefix("data.") not in SAME_SAMPLES]
    if causes or data:
        found.append(
            f"The rows differ in {', '.join(causes) or 'their data'}. "
            "If that changes the held-out samples, their scores are not comparable."
        )
    if len({bool(record.settings) for record in ranking.records}) > 1:
        found.append("A log does not name its data. Check that it is of the same task as the runs.")
    return found


def cautions(ranking: Ranking) -> list[str]:
    found, metric = [], ranking.monitor.metric
    if twins := sum(len(group.eligible) - len(group.averaged) for group in ranking.groups):
        found.append(f"The same seed and fold counts once, so {twins} of the runs were left out.")
    if metric.startswith(("train", "test")):
        found.append(f"Choosing a row by {metric} flatters it. Choose by a validation score.")
    means = [group.metrics[metric][0] for group in ranking.groups if metric in group.metrics]
    if metric.endswith("acc") and means and min(means) <= 1 < max(means):
        found.append(f"Some runs log {metric} as a percentage. Check that all use the same unit.")
    if len({frozenset(sample.folds) for sample in ranking.samples if sample.scores}) > 1:
        found.append("The rows have different folds. A single fold is compared only with itself.")
    return found


def advice(ranking: Ranking) -> tuple[str, list[str]]:
    """A sentence about the rows with one seed, and the commands that would give them a verdict."""
    pairs = zip(ranking.groups, ranking.samples, strict=True)
    single = [group for group, sample in pairs if len(sample.units) == 1]
    if len(ranking.groups) < 2 or not single:
        return "", []
    commands = seed_commands([each for group in single if (each := group.averaged[0].command)])
    sentence = "One seed gives no verdict."
    if len(commands) > 1:
        sentence += " To get one for the leading rows, run these and report them together"
    elif commands:
        sentence += " To get one, run this"
    if commands:
        sentence += ", with each version of the code:" if any(g.code for g in single) else ":"
    return sentence, commands
