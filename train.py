"""Train a model: `python train.py model=tft hardware=l4`. `--help` lists the choices."""

import sys

try:
    from trainshed.cli.main import main
except ModuleNotFoundError as error:
    sys.exit(
        f"{error.name} is not installed for this Python. Use scripts/train, which sets up .venv, "
        "or activate it: source .venv/bin/activate"
    )

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
