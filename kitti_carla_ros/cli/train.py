"""kitti-carla train"""

import argparse
import shlex
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.detection.settings import PRESETS, changed, model_file
from kitti_carla_ros.system.config_files import config_files
from kitti_carla_ros.system.extras import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="DIR", help="recordings or KITTI object folders")
    add("--out", type=Path, required=True, metavar="RUN", help="for checkpoints, curves, pictures")
    add("--preset", choices=PRESETS, help="default: small, or the settings of --init")
    add(
        "--config",
        action="append",
        default=[],
        metavar="FILE",
        help="changes to the preset, in YAML; may be repeated, and names shipped files",
    )
    add("--epochs", type=int, metavar="N")
    add("--batch-size", type=int, metavar="N")
    add("--seed", type=int, metavar="N")
    add("--init", metavar="FILE|shipped|kitti", help="fine-tune these weights")
    add("--resume", action="store_true", help="continue the run in --out")
    add("--wandb", metavar="PROJECT", help="also log to Weights & Biases")


def run(args: argparse.Namespace) -> int:
    require("train", "torch")
    from kitti_carla_ros.detection.checkpoint import load_checkpoint
    from kitti_carla_ros.detection.training import train

    initial = None
    if args.init:
        initial = load_checkpoint(model_file(args.init, ".pt"))
    base = initial.settings if initial and not args.preset else PRESETS[args.preset or "small"]
    settings = changed(
        base,
        *config_files(args.config),
        epochs=args.epochs,
        batch_size=args.batch_size,
        seed=args.seed,
    )
    try:
        model = train(
            args.folders,
            args.out,
            settings,
            initial=initial,
            resume=args.resume,
            wandb_project=args.wandb,
        )
    except (RuntimeError, MemoryError) as error:
        # On the CPU, PyTorch has no exception of its own for this.
        if isinstance(error, RuntimeError) and "memory" not in str(error):
            raise
        raise KittiCarlaError(
            "training ran out of memory. Lower --batch-size, or choose a smaller --preset."
        ) from None
    command = ["kitti-carla", "export", str(model), "--out", str(model.with_suffix(".onnx"))]
    print(f"Wrote {model}. Next: {shlex.join(command)}")
    return 0
