import re

from fldash.catalog import method_docs
from tests.helpers import ROOT


def test_the_methods_page_is_up_to_date():
    assert (ROOT / "docs" / "methods.md").read_text("utf-8") == method_docs.document(), (
        "Run scripts/write_methods_doc.py"
    )


def test_links_between_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
