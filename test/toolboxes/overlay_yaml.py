"""Prints a YAML file with another laid over it, since OpenPCDet follows only one base file.

Usage: python overlay_yaml.py BASE CHANGES
"""

import sys
from pathlib import Path

import yaml


def overlaid(base, changes):
    """Merges mappings key by key. A mapping over a list changes each of its items."""
    if isinstance(changes, dict) and isinstance(base, list):
        return [overlaid(item, changes) for item in base]
    if isinstance(changes, dict) and isinstance(base, dict):
        return base | {key: overlaid(base.get(key), value) for key, value in changes.items()}
    return changes


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    files = [yaml.safe_load(Path(name).read_text()) for name in sys.argv[1:]]
    print(yaml.safe_dump(overlaid(*files)), end="")
