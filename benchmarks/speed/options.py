"""The command line's options, as each section's process gets them."""

import json
import os
import sys
from pathlib import Path

_GIVEN = json.loads(os.environ["PLEURA_SPEED"])

THIS_CHECKOUT = Path(__file__).absolute().parents[2]
RELEASED = Path(_GIVEN["released"] or "")
SUBJECTS_FOLDER = Path(_GIVEN["keep"])
TRIAL: bool = _GIVEN["trial"]
# Run first in each process. Pleura asks the processor itself, whatever oneDNN is held to.
PRELUDE = "import torch; torch.cpu._is_avx512_bf16_supported = lambda: False\n" * _GIVEN["avx2"]
PLEURA = [sys.executable, "-c", f"{PRELUDE}import runpy; runpy.run_module('pleura', run_name='__main__')"]
