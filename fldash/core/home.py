"""Where fldash keeps the database, run files and data sets."""

import os
from pathlib import Path

from platformdirs import user_data_path


def home() -> Path:
    chosen = os.environ.get("FLDASH_HOME")
    return Path(chosen).expanduser().resolve() if chosen else user_data_path("fldash", appauthor=False)
