"""The columns of a ranking as text for people to read, with rounded numbers."""

from losslab.compare.labels import Columns
from losslab.compare.ranking import Ranking
from losslab.compare.results import metric_names, typical_best
from losslab.compare.summary import Group, shared_axis


def number(value: float, digits: int, sign: str = "") -> str:
    """The value with so many significant digits. Thousands are written out, as in 12346."""
    if 10 ** (digits - 1) <= abs(value) < 1e7:
        return f"{value:{sign}.0f}"
    return f"{value:{sign}#.{digits}g}" if value else "0"


def score_text(group: Group, metric: str) -> str:
    if metric not in group.metrics:
        return ""
    mean, deviation = group.metrics[metric]
    return number(mean, 4) + ("" if deviation is None else f" ± {number(deviation, 2)}")


def filled(columns: Columns) -> Columns:
    return {header: cells for header, cells in columns.items() if any(cells)}


def result_columns(ranking: Ranking) -> Columns:
    """The score, and how it compares with the best."""
    metric, found = ranking.monitor.metric, ranking.comparisons
    differences = ["" if d is None else number(d, 3, "+") for d, _, _ in found[1:]]
    limits = [each.interval for each in found]
    columns: Columns = {
        "n": [str(len(each.scores.get(metric, each.averaged))) for each in ranking.groups],
        metric: [score_text(group, metric) for group in ranking.groups],
        "difference": ["", *differences],
        "95% interval": [
            f"[{number(each.low, 2, '+')}, {number(each.high, 2, '+')}]" if each else ""
            for each in limits
        ],
        "verdict": [each.verdict or "" for each in found],
    }
    return filled(columns)


def status_column(ranking: Ranking) -> Columns:
    """The status of the rows in which a run did not finish."""
    statuses = [group.status for group in ranking.groups]
    return filled({"status": ["" if each == "finished" else each for each in statuses]})


def held_out_column(ranking: Ranking) -> Columns:
    """The test score that goes with the validation score by which the rows are ranked."""
    name = ranking.monitor.metric.replace("val", "test", 1)
    return filled({name: [score_text(group, name) for group in ranking.groups]})


def optional_columns(ranking: Ranking) -> Columns:
    """The other metrics and the best epoch, with the most useful first."""
    groups, axis = ranking.groups, shared_axis(ranking.records)
    scores = {name: [score_text(group, name) for group in groups] for name in metric_names(groups)}
    bests = [typical_best(group, axis) for group in groups]
    return filled(scores | {axis: ["" if best is None else str(best) for best in bests]})
