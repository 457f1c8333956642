"""Make a virtual environment, unless a sound one is there. An old Python must get far enough to say no."""

import os
import sqlite3
import subprocess
import sys
import venv

folder = sys.argv[1]
python = f"{folder}/Scripts/python.exe" if os.name == "nt" else f"{folder}/bin/python"
check = "import pip, sqlite3, sys; sys.exit(sys.version_info < (3, 11) or sqlite3.sqlite_version_info < (3, 35))"
try:
    is_sound = subprocess.call([python, "-c", check], stderr=subprocess.DEVNULL) == 0
except OSError:
    is_sound = False
if not is_sound:
    if tuple(sys.version_info) < (3, 11) or sqlite3.sqlite_version_info < (3, 35):
        found = f"Python {sys.version.split()[0]} with SQLite {sqlite3.sqlite_version}"
        way_out = "Name another, as in: make run PYTHON=python3.12"
        sys.exit(f"fldash needs Python 3.11 or later with SQLite 3.35 or later, and this is {found}. {way_out}")
    venv.create(folder, clear=True, symlinks=os.name != "nt", with_pip=True)
