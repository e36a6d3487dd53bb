"""A lab's own models: any InferTask or MONAI bundle, whose output is then a proposal like any other."""

import runpy
import threading
from functools import partial
from pathlib import Path
from typing import Any

from monailabel.interfaces.exception import MONAILabelException
from monailabel.interfaces.tasks.infer_v2 import InferTask

from pleura.annotation.service import AnnotationService, Proposal, Target
from pleura.errors import PleuraError
from pleura.files import scratch_folder
from pleura.imaging.formats import write_volume
from pleura.imaging.label import Label
from pleura.segmentation.segmenter import check_extent
from pleura.server.dmri.infers import AutomaticTask, Request
from pleura.studies.history import read_named
from pleura.studies.stock_index import names_by_value

# What the stock plugin sends with clicks and strokes. Other parameters could name files on the server.
_PROMPTS = ("foreground", "background", "slice", "roi", "label_info", "selected_label_name")


def lab_tasks(app_dir: str) -> dict[str, InferTask]:
    """The `task` of each file in the app folder's `lib/infers`, under the file's name."""
    tasks = {}
    for file in sorted(Path(app_dir, "lib", "infers").glob("[!_.]*.py")) if app_dir else ():
        task = runpy.run_path(str(file), run_name=f"lib.infers.{file.stem}").get("task")
        if not isinstance(task, InferTask):
            raise PleuraError(f"{file} must set `task` to an InferTask. Start a helper's name with '_'.")
        tasks[file.stem] = task
    return tasks


class LabModel(AutomaticTask):
    """Gives the task the phase as a file, as MONAI Label would, and maps its output to organs by name."""

    def __init__(self, annotation: AnnotationService, name: str, task: InferTask) -> None:
        if not task.is_valid():
            raise PleuraError(f"The model {name} is not valid. Check that its weights are in place.")
        structures = annotation.studies.structures
        self.organs = tuple(sorted({organ for organ in map(structures.named, task.labels) if organ}))
        if not self.organs:
            known = ", ".join(structures.names)
            raise PleuraError(f"None of the labels of the model {name} is one of {known}.")
        super().__init__(annotation, task.type, task.description, task.config())
        self.dimension = task.dimension
        self._name, self._task = name, task
        # MONAI Label runs one request at a time, and its tasks rely on that.
        self._running = threading.Lock()

    def propose(self, target: Target, person: str | None, request: Request) -> Proposal:
        check_extent(target.image.grid)
        with self._running:
            predict = partial(self._predict, target, self._options(request))
            return self._annotation.run_model(target, self._name, predict, frozenset(self.organs), person)

    def _options(self, request: Request) -> dict[str, Any]:
        options = {key: request[key] for key in _PROMPTS if key in request}
        for key, default in self.config().items():
            choices = default if isinstance(default, list) and default else None
            options[key] = request.get(key, choices[0] if choices else default)
            if choices and options[key] not in choices:
                raise PleuraError(f"The option {key} must be one of {', '.join(map(str, choices))}.")
        return options | ({"label": request["label_file"]} if request.get("label_file") else {})

    def _predict(self, target: Target, options: dict[str, Any]) -> Label:
        with scratch_folder() as folder:
            write_volume(target.image, image := folder / "image.nii.gz")
            try:
                file, details = self._task(
                    options | {"model": self._name, "image": str(image), "result_extension": ".nii.gz"}
                )
            except MONAILabelException as error:
                raise PleuraError(f"The model {self._name} failed: {error.msg}") from error
            if not file:
                raise PleuraError(f"The model {self._name} returned no label file.")
            try:
                names = names_by_value((details or {}).get("label_names") or self._task.labels)
                structures = self._annotation.studies.structures
                return read_named(Path(file), target.image.grid, names, structures).only(self.organs)
            except PleuraError as error:
                raise PleuraError(f"The result of the model {self._name} cannot be used. {error}") from error
            finally:
                # As MONAI Label does, which takes a result for a temporary file.
                Path(file).unlink(missing_ok=True)
