"""Tells inputs from the columns that a model must not learn from: constants and identifiers."""

import re

import numpy as np
import pandas as pd

from losslab.curves.names import normalize_name
from losslab.tables.columns import FEW, Reading

# A column with such a name says who or what a row is about, however often its values repeat.
ID_NAME = re.compile(
    r"(^|_)(id|uuid|guid)$|^id_|^(patient|subject|participant|speaker|person|user|customer|client"
    r"|household|animal)_?(id|no|nr|number|code|name)?$"
)
CAMEL_CASE_ID = re.compile(r"[a-z](Id|ID)$|^[A-Z]ID$")
# These names may also mean a quantity, so they count only if most values are different.
NUMBERING_NAME = re.compile(r"^$|^unnamed:|(^|_)(index|key|number|no|nr|row|rownames)$")
# Numbers under such a name, such as 20240131 or Unix seconds, say when a row was recorded.
TIME_NAME = re.compile(r"(^|_)(date|datetime|timestamp)$|^(time|year)$")
CODE = re.compile(r"[A-Za-z]+[-_ ]?\d+")  # Such as P017.
MANY_CODES = 30


def has_id_name(name: str) -> bool:
    return bool(ID_NAME.search(normalize_name(name)) or CAMEL_CASE_ID.search(name))


def has_time_name(name: str) -> bool:
    return bool(TIME_NAME.search(normalize_name(name)))


def role_of(name: str, reading: Reading, is_only_input: bool) -> str:
    """Returns "input", "constant" or "identifier"."""
    kind, values = reading.column["kind"], reading.values
    if kind == "category":
        levels = values.categories
        distinct, is_constant = len(levels), len(levels) <= 1
    else:
        known = values[~np.isnan(values)]
        is_constant = not len(known) or (len(known) == len(values) and np.ptp(known) == 0)
        if not is_constant and (kind != "number" or (known % 1 != 0).any()):
            return "input"
        distinct = len(pd.unique(known))
    if is_constant:
        return "constant"
    fraction = distinct / len(values)
    if has_id_name(name) and (distinct > FEW or fraction == 1):
        return "identifier"
    if distinct <= FEW:
        return "input"
    if NUMBERING_NAME.search(normalize_name(name)) and fraction > (
        0.9 if "index" in name.lower() else 0.25
    ):
        return "identifier"
    if kind == "category":
        are_codes = distinct >= MANY_CODES and all(CODE.fullmatch(each) for each in levels if each)
        return "identifier" if are_codes or fraction > 0.5 else "input"
    counts_rows = fraction > 0.9 and np.ptp(known) < 2 * distinct and not is_only_input
    return "identifier" if counts_rows else "input"
