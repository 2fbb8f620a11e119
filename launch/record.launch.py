"""Bridge, accumulator and recorder. `--show-args` lists the arguments."""

import runpy
from pathlib import Path
from typing import Any


def generate_launch_description() -> Any:
    # By path, since launch does not put this folder on sys.path.
    shared = runpy.run_path(str(Path(__file__).with_name("launch_from_plan.py")))
    return shared["launch_description"]("record")
