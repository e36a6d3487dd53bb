"""The `retrain` task. It runs in a process of its own, so that a crash takes nothing with it."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from monailabel.interfaces.tasks.train import TrainTask
from pydantic import BaseModel, Field

from pleura.errors import PleuraError
from pleura.server import training_worker
from pleura.server.datastore import FolderDatastore
from pleura.server.http.uploads import parsed
from pleura.server.training_worker import Trainer

Minutes = Annotated[float, Field(gt=0, le=7 * 24 * 60)]

_POLL_SECONDS = 0.05
# Only on Windows; elsewhere the worker lowers its own priority.
_LOW_PRIORITY = getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0)


class TrainParams(BaseModel):
    minutes: Minutes | None = None


class RetrainTask(TrainTask):
    def __init__(self, trainer: Trainer, minutes: float, status: Callable[[], Mapping[str, Any]]) -> None:
        """`status` gives that of the server's current or last run."""
        super().__init__("Fine-tune on the checked labels. The new version is served only if it is better.")
        self._target = f"{trainer.__module__}:{trainer.__qualname__}"
        self._minutes, self._status = minutes, status

    def config(self) -> dict[str, Any]:
        return {"minutes": float(self._minutes)}

    def stats(self) -> dict[str, Any]:
        """The stock plugin draws its progress bar from epochs, and its accuracy bar from the best metric."""
        status = self._status()
        return {
            "epoch": round(100 * status.get("progress", 0)),
            "total_epochs": 100,
            "best_metric": status.get("score") or 0,
            "result": status.get("result"),
        }

    def __call__(self, request: Mapping[str, Any], datastore: FolderDatastore) -> dict[str, Any]:
        """Returns `result` (the verdict), `published` and, if there is one, the served model's `score`."""
        minutes = parsed(TrainParams, request).minutes or self._minutes
        arguments = [training_worker.__name__, self._target, str(datastore.folder.path), str(minutes)]
        command, pipe, ending = [sys.executable, "-P", "-m", *arguments], subprocess.PIPE, None
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, creationflags=_LOW_PRIORITY) as process:
            should_stop = request.get("should_stop", lambda: False)
            threading.Thread(target=_pass_on_stop, args=[process, should_stop], daemon=True).start()
            for report in map(json.loads, process.stdout or ()):
                if "progress" not in report:
                    ending = report
                elif on_progress := request.get("on_progress"):
                    on_progress(report["progress"], report["text"])
        if ending is None:
            raise PleuraError(
                f"Training ended abruptly (exit status {process.returncode}). The served model is unchanged."
            )
        if "error" in ending:
            raise PleuraError(ending["error"])
        return ending


def _pass_on_stop(process: subprocess.Popen[bytes], should_stop: Callable[[], bool]) -> None:
    while process.returncode is None and not should_stop():
        time.sleep(_POLL_SECONDS)
    if process.stdin:
        process.stdin.close()
