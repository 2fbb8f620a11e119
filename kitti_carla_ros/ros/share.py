"""The package's config/ and rviz/ files, wherever it was installed."""

from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError


def share_file(relative: str) -> Path:
    """Finds a shipped file: in the checkout, or under the prefix of pip or colcon."""
    package_parent, *prefixes = Path(__file__).resolve().parents[2:]
    for folder in (package_parent, *(prefix / "share/kitti_carla" for prefix in prefixes)):
        if (folder / relative).exists():
            return folder / relative
    raise KittiCarlaError(f"{relative} is not installed with kitti_carla; install it again.")


def rviz_arguments(file: str, namespace: str) -> list[str]:
    """The files name topics under /kitti, so another namespace needs each of them remapped."""
    path = share_file(f"rviz/{file}")
    names = sorted({word for word in path.read_text().split() if word.startswith("/kitti/")})
    prefix = "/" + namespace.strip("/") if namespace.strip("/") else ""
    remaps = [f"{name}:={prefix}{name.removeprefix('/kitti')}" for name in names]
    flags = [word for remap in remaps if prefix != "/kitti" for word in ("-r", remap)]
    return ["-d", str(path), "--ros-args", "-p", "use_sim_time:=true", *flags]
