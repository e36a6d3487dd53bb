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
# Pleura asks the processor itself, whatever oneDNN is held to. The patch waits until torch is imported,
# because the command line sets NumPy's threads before that.
_DENY_BFLOAT16 = """
import wrapt
@wrapt.when_imported("torch.cpu")
def deny_bfloat16(cpu):
    cpu._is_avx512_bf16_supported = lambda: False
"""
# Run first in each process.
PRELUDE = _DENY_BFLOAT16 if _GIVEN["avx2"] else ""
PLEURA = [sys.executable, "-c", f"{PRELUDE}import runpy; runpy.run_module('pleura', run_name='__main__')"]
