import argparse
import importlib
import json
import os
import sys

from clickloop.errors import ClickloopError

NAMES = ("accuracy", "commands", "gpu", "join", "replay", "serve", "train")

parser = argparse.ArgumentParser("python -m benchmarks", description="See docs/performance.md.")
parser.add_argument("name", choices=NAMES)
parser.add_argument("--quick", action="store_true", help="smaller inputs and rougher figures")
parser.add_argument("--json", action="store_true", help="print the result on one line")
parser.add_argument("--only", metavar="PART", help="run only the parts whose names have this")
parser.add_argument("--data", metavar="FOLDER", help="holds ebnerd/, criteo/ and obd/, if any")
arguments = parser.parse_args()
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the `clickloop` command has it
try:
    result = importlib.import_module(f"benchmarks.{arguments.name}").run(arguments)
except ClickloopError as error:
    sys.exit(f"benchmarks: {error}")
print(json.dumps(result, indent=None if arguments.json else 2))
