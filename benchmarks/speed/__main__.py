"""Time and peak memory of everything that users call, as Markdown tables. Run it on an idle Linux machine.

    PLEURA_DATA=... python benchmarks/speed --released FOLDER [SECTION ...]

`phase` and `propagate` need `pip install -e ".[peers]"`; `accuracy` and the X-rays need the data.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
SECTIONS = {
    "phase": "peers:phase",
    "propagate": "peers:propagate",
    "accuracy": "precision:accuracy",
    "annotators": "annotators:main",
    "demo": "commands:demo",
    "api": "api:main",
    "server": "routes:main",
    "readings": "readings:main",
    "commands": "commands:main",
    "cohorts": "commands:cohorts",
    "extension": "extension:main",
    "xrays": "xrays:main",
    "xray_cohort": "xrays:cohort",
}
NEED_RELEASED = {"propagate", "demo"}
# Each section gets a process of its own, so that none inherits another's memory or caches.
LAUNCH = """
import pathlib, pkgutil, sys
sys.path[:0] = sys.argv[3:]
from options import PRELUDE
exec(PRELUDE)
pkgutil.resolve_name(sys.argv[1])(pathlib.Path(sys.argv[2]))
"""

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; default: all")
parser.add_argument("--released", type=Path, help="a checkout of Pleura 0.1: git worktree add FOLDER d22fd6b")
parser.add_argument("--avx2", action="store_true", help="run as on a processor without bfloat16")
parser.add_argument("--trial", action="store_true", help="tiny inputs, only to see that the sections run")
parser.add_argument("--keep", type=Path, help="a folder in which the simulated subjects last between runs")
options = parser.parse_args()
sections = options.sections or list(SECTIONS)
if unknown := set(sections) - SECTIONS.keys():
    parser.error(f"there is no section {', '.join(unknown)}")
if NEED_RELEASED & set(sections) and not (options.released and (options.released / "lib").is_dir()):
    parser.error(f"{' and '.join(sorted(NEED_RELEASED))} need --released, with a checkout of Pleura 0.1")

folders = [HERE, HERE.parent, HERE.parents[1] / "apps" / "slicer" / "Pleura"]
failed = []
with tempfile.TemporaryDirectory() as scratch:
    options.keep = options.keep or Path(scratch, "subjects")
    os.environ["PLEURA_SPEED"] = json.dumps(vars(options), default=lambda path: str(path.absolute()))
    if options.avx2:
        os.environ |= {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    for name in sections:
        print(f"\n## {name}\n\n| work | input | s | peak GB |\n|---|---|---|---|", flush=True)
        started, folder = time.perf_counter(), tempfile.mkdtemp(dir=scratch)
        if subprocess.run([sys.executable, "-c", LAUNCH, SECTIONS[name], folder, *folders]).returncode:
            failed.append(name)
        print(f"The section {name} took {time.perf_counter() - started:.0f} s.", file=sys.stderr)
if failed:
    sys.exit(f"Failed: {', '.join(failed)}")
