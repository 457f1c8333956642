"""Write docs/methods.md from the registry."""

from pathlib import Path

from fldash.manual import document

(Path(__file__).parents[1] / "docs" / "methods.md").write_text(document(), encoding="utf-8")
