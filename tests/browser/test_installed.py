import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from playwright.sync_api import expect

from tests.browser.driver import Visitor, plot, serve
from tests.helpers import ROOT


def test_a_wheel_works_outside_the_checkout(browser, tmp_path, home, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    folder = tmp_path / "venv"
    venv.create(folder)
    python = folder / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", "--no-index"]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True)
    # The dependencies are borrowed. A folder added this way has its own .pth files ignored, so the checkout stays out.
    site = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = subprocess.check_output([python, "-c", "import fldash; print(fldash.__file__)"], cwd=tmp_path, text=True)
    assert where.startswith(str(site))

    command = [folder / "bin" / "fldash"]
    arguments = ["run", "--preset", "backdoor_flame", "--set", "rounds=2", "--json"]
    assert json.loads(subprocess.check_output([*command, *arguments], cwd=tmp_path))["status"] == "finished"
    with serve(home, command=command) as server, Visitor(browser, server.url) as visitor:
        visitor.page.goto("/live?run=1")  # on a server that nobody has visited
        expect(plot(visitor.page, "Who was listened to")).to_be_visible()
        expect(visitor.page.get_by_role("link", name="New experiment")).to_be_visible()
        visitor.assert_clean()
