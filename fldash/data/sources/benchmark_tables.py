"""The built-in tables, on which Byrd-SAGA's convex results are shown."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import Field

from fldash.data.base import Dataset, DataSource, hold_out_test
from fldash.data.download import Download

LIBSVM = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/"


def read_libsvm(path: Path, columns: int, rows: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Two classes, the higher label second. These files have no published checksum, so their shape is checked."""
    from sklearn.datasets import load_svmlight_file

    x, y = load_svmlight_file(str(path), n_features=columns, dtype=np.float32, zero_based=False)
    labels = np.unique(y)
    if len(labels) != 2 or len(y) != (rows or len(y)):
        wanted = f"{rows:,} rows in 2 classes" if rows else "2 classes"
        raise ValueError(f"{path.name} should have {wanted}, and has {len(y):,} rows in {len(labels)}")
    return x.toarray(), (y == labels[1]).astype(np.int64)


class BreastCancer(DataSource):
    """569 tumors with 30 measurements each, malignant or benign, from scikit-learn."""

    name = "breast_cancer"
    title = "Breast cancer (table)"
    paper = "Wolberg, Mangasarian and Street, UCI Machine Learning Repository, 1995"
    license = "CC BY 4.0"

    standardize: bool = Field(True, title="Standardize", description="Its columns differ in scale a thousandfold.")

    @classmethod
    def read(cls, files: list[Path]) -> Dataset:
        from sklearn.datasets import load_breast_cancer

        table = load_breast_cancer()
        return hold_out_test(table.data.astype(np.float32), table.target.astype(np.int64), ["Malignant", "Benign"])


class Ijcnn1(DataSource):
    """49,990 training rows of 22 engine readings in two classes, as prepared for LIBSVM."""

    name = "ijcnn1"
    title = "IJCNN1 (table)"
    paper = "Prokhorov, IJCNN 2001 competition; prepared by Chang and Lin"
    license = "none stated"
    downloads = (Download(f"{LIBSVM}ijcnn1.bz2"), Download(f"{LIBSVM}ijcnn1.t.bz2"))
    rows: ClassVar[int] = 49_990

    @classmethod
    def read(cls, files: list[Path]) -> Dataset:
        return Dataset(*read_libsvm(files[0], 22, cls.rows), *read_libsvm(files[1], 22, None), ["Negative", "Positive"])


class Covtype(DataSource):
    """581,012 patches of forest with 54 features, in two classes of tree cover, as prepared for LIBSVM."""

    name = "covtype"
    title = "Forest cover (table)"
    paper = "Blackard, UCI Machine Learning Repository, 1998; prepared by Chang and Lin"
    license = "CC BY 4.0"
    downloads = (Download(f"{LIBSVM}covtype.libsvm.binary.scale.bz2"),)
    rows: ClassVar[int] = 581_012

    @classmethod
    def read(cls, files: list[Path]) -> Dataset:
        return hold_out_test(*read_libsvm(files[0], 54, cls.rows), ["Cover 1", "Cover 2"])
