"""Write down what this release offers to programs, for the tests of later ones: python -m scripts.record_interface"""

import sys

from storage.schema import FORMAT
from tests.release.interface import FOLDER, offered

path = FOLDER / f"interface-{FORMAT}.txt"
if path.exists():
    sys.exit(f"{path} exists. What a release has offered stays offered.")
path.write_text("".join(f"{line}\n" for line in sorted(offered())))
