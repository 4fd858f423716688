"""What the short tier's type check leaves out, checked against the real packages that it imports."""

import subprocess
import sys

from real_node import PACKAGE


def test_the_adapters_and_the_ray_example_type_check():
    files = [*PACKAGE.glob("rollbox/adapters/*.py"), *PACKAGE.glob("examples/*.py")]
    command = [sys.executable, "-m", "mypy", "--cache-dir=../../.cache/mypy-long", *files]
    checked = subprocess.run(command, cwd=PACKAGE, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
