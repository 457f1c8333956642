import gc
import sys
import weakref

import pytest

from fldash.core import garbage


class Circle:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(garbage, "_modules_spared", 0)
    yield
    gc.unfreeze()


def test_what_is_made_after_sparing_is_still_collected():
    garbage.spare_libraries()
    later = Circle()
    garbage.spare_libraries()
    watcher = weakref.ref(later)
    del later
    gc.collect()
    assert watcher() is None


def test_spared_garbage_goes_when_many_more_modules_have_loaded(monkeypatch):
    early = Circle()
    watcher = weakref.ref(early)
    garbage.spare_libraries()
    del early
    gc.collect()
    assert watcher() is not None
    monkeypatch.setattr(garbage, "_modules_spared", len(sys.modules) - garbage.MANY_MODULES - 1)
    garbage.spare_libraries()
    assert watcher() is None


def test_the_collector_is_back_after_a_failed_import():
    with pytest.raises(ImportError), garbage.loading_libraries():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()
