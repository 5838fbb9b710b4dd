"""The value of one cell under one format: a number, a date or a time of day.

Each function returns None if the cell does not fit. Choosing the format is left to columns.py.
"""

import re
import unicodedata
from datetime import date
from functools import lru_cache

# In a column of numbers or dates, these mean "not known". In a category they are levels.
EMPTY = {"", "na", "n/a", "#n/a", "#na#", "null", "none", "-", "?", "unknown", "missing", "nat"}
EMPTY |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
MISSING = EMPTY | {"nan", "-nan", "inf", "-inf", "+inf", "infinity", "-infinity"}

CURRENCIES = "$€£¥₹₩₽"
AMOUNT = re.compile(
    rf"(?P<sign>[-+]?)\s*(?P<currency>[{CURRENCIES}]?)\s*(?P<second_sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[\s'’](?=\d{3}))*(?:e[-+]?\d+)?)"  # noqa: RUF001
    rf"\s*(?P<unit>[%°{CURRENCIES}]\w?|[^\W\d_][\w/]{{0,7}})?",
    re.IGNORECASE,
)
# What may stand before each decimal mark: digits, or groups as in 1,234,567 or India's 12,34,567.
WHOLE_PART = {
    ".": re.compile(r"\d*|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3}"),
    ",": re.compile(r"\d*|[1-9]\d{0,2}(\.\d{3})+"),
}
MONTHS = """january february march april may june july august september october november
    december""".split()  # noqa: SIM905
TIME = re.compile(
    r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?\s*([ap]\.?m\.?)?\s*(?:z|utc|([-+]\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
EPOCH = date(1970, 1, 1).toordinal()


def split_amount(cell: str) -> tuple[str, str] | None:
    """The signed digits and the unit of a cell such as "-1 234,5 kg" or "($20)"."""
    text = unicodedata.normalize("NFKC", cell).removeprefix("'").replace("\N{MINUS SIGN}", "-")
    if text.startswith("(") and text.endswith(")"):  # Accountants write a loss like this.
        text = f"-{text[1:-1]}"
    if not (match := AMOUNT.fullmatch(text)):
        return None
    sign = "-" if "-" in (match["sign"], match["second_sign"]) else ""
    return sign + re.sub(r"[\s'’]", "", match["digits"]), match["currency"] + (match["unit"] or "")  # noqa: RUF001


def parse_number(cell: str, decimal: str, unit: str | None = "") -> float | None:
    """`decimal` is the decimal mark. The cell may have the column's `unit`, or any if it is None."""
    if not (amount := split_amount(cell)):
        return None
    digits, own_unit = amount
    # A unit may be left out, except for %, as 10 might then mean 10% or 1000%.
    is_optional = (not own_unit and unit != "%") or (not unit and own_unit in CURRENCIES)
    if unit not in (own_unit, None) and not is_optional:
        return None
    mantissa, _, exponent = digits.lower().partition("e")
    whole, _, fraction = mantissa.removeprefix("-").partition(decimal)
    if not WHOLE_PART[decimal].fullmatch(whole) or (fraction and not fraction.isdigit()):
        return None
    value = float(f"{re.sub('[.,]', '', whole) or 0}.{fraction}e{exponent or 0}")
    return (-value if digits.startswith("-") else value) / (100 if own_unit == "%" else 1)


@lru_cache(100_000)
def parse_time(cell: str) -> float | None:
    """A time of day in days, so that 12:00 is 0.5. A time zone is converted to UTC."""
    if not (match := TIME.fullmatch(cell)):
        return None
    hours, minutes, seconds, half, zone_hours, zone_minutes = match.groups()
    total = int(hours) % 12 + 12 * half.lower().startswith("p") if half else int(hours)
    offset = 60 * abs(int(zone_hours or 0)) + int(zone_minutes or 0)
    offset = -offset if (zone_hours or "").startswith("-") else offset
    return (
        60 * (60 * total + int(minutes) - offset) + float((seconds or "0").replace(",", "."))
    ) / 86400


def parse_date(cell: str, order: str, first_year: int) -> float | None:
    """A date, with or without a time, in days since 1970.

    `order` is "DMY", "MDY" or "YMD". A year of two digits is one of the 100 from `first_year` on.
    """
    match = re.search(r"[T\s,]+(?=\d\d?:\d\d)", cell)
    day = parse_day(cell[: match.start()] if match else cell, order, first_year)
    time = parse_time(cell[match.end() :]) if match else 0.0
    return None if day is None or time is None else day + time


@lru_cache(100_000)
def parse_day(text: str, order: str, first_year: int) -> int | None:
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)\w*,? |(?<=\d)(st|nd|rd|th)\b", "", text.lower())
    parts = re.split(r"[-/., ]+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text))
    numbers = [part for part in parts if part.isdecimal() and len(part) <= 4]
    named = [
        n + 1
        for part in parts
        for n, name in enumerate(MONTHS)
        if part[2:] and name.startswith(part)
    ]
    if len(numbers) + len(named) != len(parts) or len(named) > 1 or len(parts) not in (2, 3):
        return None
    # The order matters only where the cell itself does not show it.
    if len(numbers[0]) == 4:
        order = "YMD"
    elif named or len(parts) == 2:
        order = "DMY"
    present = [
        each for each in order if not ((each == "M" and named) or (each == "D" and len(parts) == 2))
    ]
    fields = dict(zip(present, numbers, strict=True))
    year = int(fields["Y"])
    if len(fields["Y"]) == 2 and (named or len(parts) == 3):
        year = first_year + (year - first_year) % 100
    elif len(fields["Y"]) != 4 or not 1000 <= year < 3000:
        return None
    try:
        return (
            date(year, named[0] if named else int(fields["M"]), int(fields.get("D", 1))).toordinal()
            - EPOCH
        )
    except ValueError:
        return None
