import bz2

import pytest

from fldash import InputError
from fldash.data.sources.benchmark_tables import Covtype, Ijcnn1


def put(source, name, text):
    source.folder().mkdir(parents=True, exist_ok=True)
    (source.folder() / name).write_bytes(bz2.compress(text.encode()) if name.endswith(".bz2") else text.encode())


def test_libsvm_files_are_read_packed_or_not(monkeypatch):
    monkeypatch.setattr(Ijcnn1, "rows", 2)
    put(Ijcnn1, "ijcnn1.bz2", "-1 1:0.5 22:2\n1 3:-1\n")
    put(Ijcnn1, "ijcnn1.t", "1 2:1\n-1 4:1\n1 5:1\n")
    data = Ijcnn1().load()
    assert data.train_x[0, [0, 1, 21]].tolist() == [0.5, 0, 2]
    assert (data.train_y.tolist(), data.test_y.tolist()) == ([0, 1], [1, 0, 1])


@pytest.mark.parametrize(("text", "cause"), [("1 1:1\n2 1:0\n", "581,012 rows"), ("<html>", "cannot be used")])
def test_a_file_of_another_shape_is_refused(text, cause):
    put(Covtype, "covtype.libsvm.binary.scale.bz2", text)
    with pytest.raises(InputError, match=cause):
        Covtype().load()
