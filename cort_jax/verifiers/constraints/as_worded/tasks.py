"""IFBench's `custom:` checks whose published rule passes an answer to another task."""

import datetime
from itertools import pairwise

import regex

from cort_jax.verifiers.constraints.as_worded.text import lines
from cort_jax.verifiers.constraints.checks.tasks import read_table, unaccented
from cort_jax.verifiers.constraints.registry import CHECKERS, as_worded

# A word or two from each name of an African country. The two Congos share one.
_AFRICA = regex.compile(
    r"""\b(?: algeria | angola | benin | botswana | burkina | burundi | verde | cameroon | central\ african
    | chad | comoros | congo | ivoire | ivory | djibouti | egypt | equatorial | eritrea | eswatini | swaziland
    | ethiopia | gabon | gambia | ghana | guinea | kenya | lesotho | liberia | libya | madagascar | malawi
    | mali | mauritania | mauritius | morocco | mozambique | namibia | niger | nigeria | rwanda | sao\ tome
    | senegal | seychelles | sierra\ leone | somalia | south\ africa | sudan | tanzania | togo | tunisia
    | uganda | western\ sahara | zambia | zimbabwe )\b""",
    regex.VERBOSE,
)


@as_worded("custom:reverse_newline")
def _lists_countries_backwards(text: str) -> bool:
    """Other lines may come before the list and after it. Two of the 54 may be missing, as published."""
    names = [" ".join(regex.findall("[a-z]+", unaccented(line).lower())) for line in lines(text)]
    countries = [name for name in names if len(name) <= 50 and _AFRICA.search(name)]
    return len(countries) >= 52 and all(one > other for one, other in pairwise(countries))


@as_worded("custom:date_format_list")
def _lists_dates(text: str) -> bool:
    try:
        dates = [datetime.date.fromisoformat(date.strip()) for date in text.split(",")]
    except ValueError:
        return False
    return len(set(dates)) > 1 and CHECKERS["custom:date_format_list"].test(text)


@as_worded("custom:csv_special_character")
def _is_product_table(text: str) -> bool:
    widths = {len(row) for row in read_table(text)}
    return widths == {5} and CHECKERS["custom:csv_special_character"].test(text)
