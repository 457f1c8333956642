"""A file as people save it gives the data set of a clean one, or a message."""

import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fldash.core.errors import InputError
from fldash.data.importing import cells
from tests.data.samples import clinics, prepared

TABLE = clinics()
CLEAN = TABLE.to_csv(index=False)
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def with_column(name, change, **options):
    return TABLE.assign(**{name: TABLE[name].map(change, na_action="ignore")}).to_csv(index=False, **options)


def sloppy_labels():
    table = TABLE.copy()
    table.loc[::7, "outcome"] = " " + table["outcome"].str.upper() + "  "
    table.loc[::9, "site"] = table["site"].str.normalize("NFD").str.lower()
    return table.to_csv(index=False)


def workbook(buffer):
    with pd.ExcelWriter(buffer) as book:
        pd.DataFrame({"About": ["Exported for the study"]}).to_excel(book, sheet_name="Notes")
        TABLE.assign(seen=pd.to_datetime(TABLE["seen"])).to_excel(
            book, sheet_name="Rows", index=False, startrow=2, startcol=1
        )
        book.sheets["Rows"]["A1"] = "Clinics"


SAVED = {
    "semicolons and decimal commas": GERMAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows code page": GERMAN.encode("cp1252"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Patients, by clinic\n\nExported;2024-05-01\n" + GERMAN,
    "title in a full row": "Patients,,,,,\n,,,,,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("well\n", "well\n\n,,,,,\n  \n", 3),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "totals and a note": CLEAN + "Total,9000,12.5,,,\nSource: the clinics\n",
    "joined files": CLEAN.replace("well\n", "well\n" + CLEAN.partition("\n")[0] + "\n", 1),
    "padded and mixed-case labels": sloppy_labels(),
    "padded names in capitals": TABLE.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False),
    "other column order": TABLE.iloc[:, ::-1].to_csv(index=False),
    "question marks": TABLE.to_csv(index=False, na_rep="?"),
    "NA": TABLE.to_csv(index=False, na_rep="NA", quoting=1),
    "thousands commas": with_column("dose", "{:,.2f}".format),
    "thousands points": with_column("dose", lambda v: f"{v:_.2f}".replace(".", ",").replace("_", "."), sep=";"),
    "accountants' signs": with_column("dose", lambda v: f"(${-v})" if v < 0 else f"${v}"),
    "day-first dates": with_column("seen", lambda day: ".".join(day.split("-")[::-1])),
    "t.xlsx": written(workbook),
    "t.parquet": written(TABLE.set_index("site").to_parquet),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_data_set(form):
    want, got = prepared(CLEAN), prepared(SAVED[form], form if form.startswith("t.") else "t.CSV")
    assert got.arrays.keys() == want.arrays.keys()
    for name, array in want.arrays.items():
        np.testing.assert_array_equal(got.arrays[name], array)
    for key in ("classes", "sites", "rows", "rows_without_label", "missing_by_site", "warnings"):
        assert got.about[key] == want.about[key]


THOUSANDS = with_column("age", lambda age: f"{age % 9 + 1},{age:03}")
REFUSED = {
    "“age” is ambiguous: .* can be \\d{4} or": THOUSANDS,
    "the day or the month can come first": TABLE.assign(seen="01/02/2024").to_csv(index=False),
    "“dose” holds numbers, but row 3 has “about 5”": CLEAN.replace(str(TABLE["dose"][1]), "about 5", 1),
    "row 3: 1e300 is too large": CLEAN.replace(str(TABLE["dose"][1]), "1e300", 1),
    "Row 242 has 3 values, and there are 6": CLEAN + "Bern,44,1",
    "Row 242 has 7 values": CLEAN + "Bern,44,1,5,east,2024-01-01,ill",
    "quotation mark": CLEAN + 'Bern,"44,1,east,2024-01-01,ill\n',
    "Did you mean 'outcomes'": CLEAN.replace("outcome", "outcomes"),
    "no rows below": "site,age,outcome\n",
    "is empty": "",
    "No row of column names": "1,2,3\n4,5,6\n",
    "Two classes are needed": TABLE.assign(outcome="ill").to_csv(index=False),
    "Give a threshold": TABLE.assign(outcome=TABLE["dose"]).to_csv(index=False),
    "No column is left": TABLE[["site", "outcome"]].to_csv(index=False),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_ambiguous_or_broken_gets_a_message(message):
    with pytest.raises(InputError, match=message):
        prepared(REFUSED[message])


def test_the_decimal_mark_can_be_given():
    as_thousands, as_decimals = (prepared(THOUSANDS, decimal=mark).arrays["train_x"][:, 0] for mark in ".,")
    assert as_thousands.min() > 1000
    np.testing.assert_allclose(as_thousands, 1000 * as_decimals, rtol=1e-6)
    # Other columns with decimal commas settle it.
    german = TABLE.assign(age=TABLE["age"] % 9 + 1 + TABLE["age"] / 1000).round(3)
    settled = prepared(
        german.assign(age=german["age"].map("{:.3f}".format).str.replace(".", ",")).to_csv(
            index=False, sep=";", decimal=","
        )
    )
    np.testing.assert_allclose(settled.arrays["train_x"][:, 0], as_decimals)


@given(st.floats(-1e12, 1e12), st.sampled_from(["{!r}", "{:,.3f}", "{:e}", "{:+.1f}"]))
def test_numbers_are_read_as_python_reads_them(value, form):
    text = form.format(value)
    swapped = text.translate(str.maketrans(".,", ",."))
    for written_as, mark in ((text, "."), (swapped, ",")):
        assert cells.numbers(pd.Series([written_as], dtype="str"), mark)[0] == float(text.replace(",", ""))


@pytest.mark.parametrize("filename", ["t.csv", "t.xlsx", "t.parquet", "t.npz"])
@given(
    place=st.floats(0, 1),
    noise=st.binary(max_size=6) | st.text('",;\n\r\t.-1e', max_size=6).map(str.encode),
    cut=st.booleans(),
)
def test_a_damaged_file_is_imported_or_refused(filename, place, noise, cut):
    whole = SMALL_FILES[filename]
    at = int(place * len(whole))
    with suppress(InputError):
        result = prepared(whole[:at] + noise + (b"" if cut else whole[at + len(noise) :]), filename)
        assert np.isfinite(result.arrays["train_x"]).all()


PICTURES = np.random.default_rng(0).integers(256, size=(40, 8, 6, 3), dtype=np.uint8)
LABELS, PLACES = np.arange(40) % 2, np.repeat(["a", "b"], 20)
SMALL_FILES = {
    "t.csv": TABLE[:20].to_csv(index=False).encode(),
    "t.xlsx": written(lambda file: TABLE[:20].to_excel(file, index=False)),
    "t.parquet": written(TABLE[:20].to_parquet),
    "t.npz": written(lambda file: np.savez(file, x=PICTURES, outcome=LABELS, site=PLACES)),
}


def test_pictures_keep_their_pixels_labels_and_sites():
    result = prepared(SMALL_FILES["t.npz"], "t.npz")
    assert (result.about["shape"], result.about["sites"]) == ([3, 8, 6], ["a", "b"])
    stored = {
        (x.tobytes(), y, site)
        for part in ("train", "test")
        for x, y, site in zip(*(result.arrays[f"{part}_{key}"] for key in ("x", "y", "site")), strict=True)
    }
    assert stored == {(PICTURES[at].transpose(2, 0, 1).tobytes(), at % 2, at // 20) for at in range(40)}
    keras = {
        "x_train": PICTURES[:30, ..., 0],
        "y_test": LABELS[30:],
        "y_train": LABELS[:30],
        "x_test": PICTURES[30:, ..., 0],
    }
    assert prepared(written(lambda file: np.savez(file, **keras)), "t.npz", label="y", site=None).about["rows"] == 40


def test_nothing_in_an_npz_is_unpickled():
    content = written(lambda file: np.savez(file, x=PICTURES, outcome=LABELS.astype(object)))
    with pytest.raises(InputError, match="Object arrays cannot be loaded"):
        prepared(content, "t.npz")
