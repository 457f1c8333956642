"""Each row's class and site."""

import numpy as np
import pandas as pd

from fldash.core import limits
from fldash.core.errors import InputError, Problem, unknown
from fldash.data.importing import cells
from fldash.data.importing.columns import ColumnParser, numbered
from fldash.data.importing.table import Table

NO_SITE = "(no site)"
MANY_CLASSES = 20


def labels(parser: ColumnParser, name: str, threshold: float | None) -> pd.Series:
    values = parser.typed(name, is_label=threshold is None)
    if threshold is None:
        _check_count(parser.table, name, values)
        classes = numbered(values) if values.dtype == float else values
    elif values.dtype == float:
        names = [f"{name} {side} {cells.shown(threshold)}" for side in ("up to", "above")]
        classes = pd.Series(pd.Categorical.from_codes(np.where(values.isna(), -1, values > threshold), names))
    else:
        raise InputError(Problem("threshold", f"A threshold needs numbers, and “{name}” holds words."))
    if classes.nunique() < 2:
        cause = f"every row is “{classes.dropna().iloc[0]}”" if classes.count() else f"“{name}” has no values"
        field = "label" if threshold is None else "threshold"
        raise InputError(Problem(field, f"Two classes are needed, and {cause}."))
    return classes


def _check_count(table: Table, name: str, values: pd.Series) -> None:
    count = values.nunique()
    is_too_many = count > min(limits.CLASSES, max(10, values.count() / 2))
    if values.dtype != float:
        if is_too_many:
            cause = f"“{name}” has {count:,} different values in {values.count():,} rows, too many for classes."
            raise InputError(Problem("label", f"{cause} Choose another column."))
    elif is_too_many or (count > MANY_CLASSES and (values % 1 > 0).any()):
        cause = f"“{name}” looks continuous, with {count:,} different numbers."
        cause += " fldash predicts classes, and does no regression."
        advice = f"Give a threshold to make two classes of it, such as its median, {values.median():g}."
        if is_too_many:
            raise InputError(Problem("label", f"{cause} {advice}"))
        table.warnings.append(f"{cause} Each number became a class. {advice}")


def sites(parser: ColumnParser, name: str) -> pd.Series:
    """NaN where none is given."""
    table, found = parser.table, parser.sites(name)
    is_blank = found.isna().to_numpy()
    # Saved as text, a cell that was merged over its rows stands in the first, and nowhere else.
    headings = pd.DataFrame({"file": table.file_of, "site": found})[~is_blank]
    if is_blank.mean() >= 0.5 and not is_blank[0] and not headings.duplicated().any():
        table.notes.append(f"Each site in “{name}” is named once, and was filled down to the next.")
        return found.groupby(table.file_of).ffill()
    return found


def without_sites(found: pd.Series, skipped: list[str], table: Table) -> np.ndarray:
    """Which rows stay, if the user leaves these sites out."""
    names = found.astype(object).fillna(NO_SITE)
    known = {cells.key(name): name for name in names.unique()}
    is_kept = np.ones(len(found), bool)
    for site in dict.fromkeys(skipped):
        if cells.key(site) not in known:
            raise InputError(unknown("skip-site", "site", site, known.values()))
        is_site = (names == known[cells.key(site)]).to_numpy()
        table.notes.append(f"As you asked, the site “{site}” was left out, with {table.places(is_site)}.")
        is_kept &= ~is_site
    if not is_kept.any():
        raise InputError(Problem("skip-site", "No site is left."))
    return is_kept


def complete(found: pd.Series, name: str, table: Table) -> pd.Series:
    """The sites of the rows that are used, with one more for the rows that name none."""
    found = found.cat.remove_unused_categories()
    if found.isna().any():
        table.warnings.append(f"No site is given in {table.places(found.isna())}. They form the site “{NO_SITE}”.")
        found = found.cat.set_categories(list(dict.fromkeys([*found.cat.categories, NO_SITE]))).fillna(NO_SITE)
    if found.nunique() > min(limits.CLIENTS_PER_ROUND, max(2, len(found) / 2)):
        cause = f"“{name}” has {found.nunique():,} different values in {len(found):,} rows"
        raise InputError(Problem("site", f"{cause}, too many for sites. Choose another column, or none."))
    return found
