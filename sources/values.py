"""Single values as people really spell them. Each reader raises ValueError with the cause."""

import re
from datetime import UTC, datetime, timedelta

from veristream import limits

_ABSENT = frozenset(
    ["", "null", "NULL", "None", "nan", "NaN", "NaT", "NA", "N/A", "n/a", "#N/A", "<NA>", "\\N"]
)
_TRUTHS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso"], False),
}
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[,.'\u2019 \u00a0\u202f]\d{3})+(?=(?:[.,]00?)?$)")
_NUMBER = re.compile(r"\d+(?:\.\d*)?(?:[eE]\+?\d+)?")
_TWITTER_TIME = re.compile(r"[A-Z][a-z]{2} ([A-Z][a-z]{2}) (\d\d) (\d\d:\d\d:\d\d) ([+-]\d{4}) (\d{4})")
_SPACED_CLOCK = re.compile(r"(?<=\d): (?=\d\d)")
# Hours ahead of UTC, for names with one meaning. CST, IST, BST and AST each have several.
_ZONES = {
    **{"HST": -10, "AKST": -9, "AKDT": -8, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CDT": -5, "EST": -5},
    **{
        "EDT": -4,
        "ADT": -3,
        "BRT": -3,
        "ART": -3,
        "WET": 0,
        "WEST": 1,
        "WAT": 1,
        "CET": 1,
        "CEST": 2,
        "EET": 2,
    },
    **{"SAST": 2, "EEST": 3, "EAT": 3, "MSK": 3, "PKT": 5, "WIB": 7, "ICT": 7, "HKT": 8, "SGT": 8, "AWST": 8},
    **{"JST": 9, "KST": 9, "ACST": 9.5, "AEST": 10, "ACDT": 10.5, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_LONGEST = 64  # characters in a date or a number


def absent(value: object) -> bool:
    """Whether this is null as JSON, pandas, R or a spreadsheet writes it. Not for text: "None" is a word."""
    if isinstance(value, str):
        return len(value) < 9 and value.strip() in _ABSENT
    return value is None or value != value


def text(value: object) -> str:
    """Return a string that can be encoded: a lone surrogate becomes U+FFFD."""
    if not isinstance(value, str):
        raise ValueError("not a string")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def short_text(value: object, most: int) -> str:
    if isinstance(value, str) and len(value) > most:
        raise ValueError(f"longer than {most} characters")
    return text(value)


def identifier(value: object) -> str:
    # pandas writes a column of integers with gaps as floats. Past 2**53 a float has lost digits.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value) is int:
        value = str(value)
    if not isinstance(value, str):
        raise ValueError("not a string or an integer")
    if not value.strip() or len(value) > limits.ID_CHARS:
        raise ValueError(f"blank, or longer than {limits.ID_CHARS} characters")
    return text(value)


def truth(value: object) -> bool:
    found = _TRUTHS.get(str(value).strip().lower()) if isinstance(value, str | int | float) else None
    if found is None:
        raise ValueError("neither true nor false")
    return found


def count(value: object) -> int:
    if isinstance(value, str) and len(value) <= _LONGEST:
        value = value.strip()
        if grouped := _GROUPED.match(value):
            value = re.sub(r"\D", "", grouped[0])
        if _NUMBER.fullmatch(number := value.replace(",", ".")):
            value = float(number)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError("not a count")
    return value


def time(value: object, *, day_first: bool | None = None) -> datetime:
    """Return the moment in UTC, which is also the zone of a time that names none.

    `day_first` says how to read 04/03/2026, where other values have shown that.
    """
    try:
        if isinstance(value, str) and len(value) <= _LONGEST:
            moment = _written_time(_SPACED_CLOCK.sub(":", value.strip()), day_first)
        elif isinstance(value, int | float):
            moment = _numeric_time(value)
        else:
            raise ValueError("not a date")
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ArithmeticError:
        raise ValueError("not a date") from None


def _numeric_time(number: float) -> datetime:
    """The size of the number gives its unit: any date since 1973 is in one range only."""
    if 30_000 <= number < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    for per_second in (1, 10**3, 10**6, 10**9):
        if 10**8 * per_second <= number < 10**10 * per_second:
            return _EPOCH + timedelta(seconds=number / per_second)
    raise ValueError("not epoch seconds or milliseconds")


def _written_time(value: str, day_first: bool | None) -> datetime:
    if len(value) != len("YYYYMMDD") and _NUMBER.fullmatch(value):
        return _numeric_time(float(value))
    iso = value
    if (tweeted := _TWITTER_TIME.fullmatch(value)) and tweeted[1] in _MONTHS:
        month, day, clock, zone, year = tweeted.groups()
        iso = f"{year}-{_MONTHS.index(month) + 1:02}-{day}T{clock}{zone}"
    try:
        return datetime.fromisoformat(iso)
    except ValueError:
        return _free_time(value, day_first)


def _free_time(value: str, day_first: bool | None) -> datetime:
    """Read the text under opposite assumptions, and accept it only when they make no difference."""
    from dateutil import parser

    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None and name not in _ZONES:
            raise ValueError(f"in the zone {name}, which is unknown or has two meanings: write its offset")
        return round(3600 * _ZONES[name]) if name and offset is None else offset

    orders = [False, True] if day_first is None else [day_first] * 2
    if re.match(r"\d{4}\D", value):
        orders = [False, False]
    elif re.match(r"\d\d?\.\d\d?\.", value):
        orders = [True, True]
    try:
        first, second = (
            parser.parse(value, default=default, dayfirst=order, tzinfos=zone)
            for default, order in zip((datetime(2000, 1, 1), datetime(2004, 3, 2)), orders, strict=True)
        )
    except parser.ParserError:
        raise ValueError("not a date") from None
    if first != second:
        raise ValueError("an ambiguous or incomplete date: write it as YYYY-MM-DD")
    return first
