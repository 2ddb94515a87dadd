import os
import subprocess
import sys
from pathlib import Path

SKIPS = """
import pytest

@pytest.fixture
def missing():
    pytest.skip("no data set")

def test_fixture(missing): ...

@pytest.mark.skipif(True, reason="no program")
def test_mark(): ...

def test_body():
    pytest.importorskip("no_such_module")

def test_sound(): ...
"""


def test_no_kind_of_skip_passes_in_ci(tmp_path):
    (tmp_path / "test_some.py").write_text(SKIPS)
    (tmp_path / "test_all.py").write_text("import pytest\npytest.importorskip('no_such_module')")
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }

    def summary(*options):
        command = [sys.executable, "-m", "pytest", "-p", "tests.skips", "-q", *options]
        command.append("--continue-on-collection-errors")
        run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return run.returncode, run.stdout.splitlines()[-1].partition(" in ")[0]

    assert summary() == (0, "1 passed, 4 skipped")
    assert summary("--no-skips") == (1, "1 failed, 1 passed, 3 errors")
