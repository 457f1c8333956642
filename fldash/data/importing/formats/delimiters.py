"""Which sign sets a text file's cells apart."""

import csv
import io
import re
from collections import Counter
from itertools import islice

from fldash.core.errors import InputError
from fldash.data.importing import guards

DELIMITERS = "\t;|,"
SAMPLE_ROWS = 200
SNIFFED_CHARACTERS = 50_000


def usual_width(sample: str, delimiter: str) -> tuple[int, int]:
    """Of the first rows that this delimiter splits, and how many have that width."""
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter, skipinitialspace=True)
    widths = Counter(len(row) for row in islice(filter(None, reader), SAMPLE_ROWS) if len(row) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def find(sample: str, filename: str) -> str:
    if declared := re.match(r'"?sep=([\t;|,])"?[\r\n]', sample):
        return declared[1]
    even_rows = {delimiter: usual_width(sample, delimiter)[1] for delimiter in DELIMITERS}
    most = max(even_rows.values())
    if usual_width(sample, " ")[1] > 2 * most:
        return " "
    if not most:
        raise InputError(f"{filename} has no columns set apart by commas, semicolons, tabs, bars or spaces.")
    likely = [delimiter for delimiter, count in even_rows.items() if count >= most / 2]
    if len(likely) > 1:
        # Column names hold no decimal commas, so only the true delimiter splits them as it does the values.
        first_line = sample.lstrip("\r\n").splitlines()[0]
        fitting = [sign for sign in likely if usual_width(first_line, sign)[0] == usual_width(sample, sign)[0]]
        if len(fitting) == 1 and even_rows[fitting[0]] == most and fitting[0] != ",":
            return fitting[0]

        import clevercsv

        with guards.opening(filename, "a table"):
            dialect = clevercsv.Sniffer().sniff(sample[:SNIFFED_CHARACTERS], delimiters=likely)
        if dialect and dialect.delimiter:
            return dialect.delimiter
    return likely[0]
