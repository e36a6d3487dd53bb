"""Time and peak memory of everything that users call, as Markdown tables. Run it on an idle Linux machine.

    PLEURA_DATA=... python benchmarks/speed [SECTION ...]

`peers` needs `pip install -e ".[peers]"`; `bfloat16` and the X-rays need the data. All take half an hour.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
SECTIONS = {
    "peers": "peers:main",
    "api": "api:main",
    "avx2": "precision:without_bfloat16",
    "bfloat16": "precision:accuracy",
    "commands": "commands:main",
    "cohorts": "commands:cohorts",
    "server": "routes:main",
    "extension": "extension:main",
    "xrays": "xrays:main",
    "xray_cohort": "xrays:cohort",
}
# Each section gets a process of its own, so that none inherits another's memory or caches.
LAUNCH = """
import pathlib, pkgutil, sys
sys.path[:0] = sys.argv[3:]
pkgutil.resolve_name(sys.argv[1])(pathlib.Path(sys.argv[2]))
"""

if unknown := set(sys.argv[1:]) - SECTIONS.keys():
    sys.exit(f"There is no section {', '.join(unknown)}. Choose from {', '.join(SECTIONS)}.\n\n{__doc__}")
folders = [HERE, HERE.parent, HERE.parents[1] / "tests", HERE.parents[1] / "apps" / "slicer" / "Pleura"]
with tempfile.TemporaryDirectory() as scratch:
    for name in sys.argv[1:] or SECTIONS:
        print(f"\n## {name}\n\n| work | input | s | peak GB |\n|---|---|---|---|", flush=True)
        subprocess.run([sys.executable, "-c", LAUNCH, SECTIONS[name], scratch, *folders], check=True)
