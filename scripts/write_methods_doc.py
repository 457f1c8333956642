"""Write docs/methods.md from the registry."""

from pathlib import Path

from fldash.catalog.method_docs import document

(Path(__file__).parents[1] / "docs" / "methods.md").write_text(document(), encoding="utf-8")
