"""The class that `monailabel start_server` looks for."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp

from pleura.errors import PleuraError
from pleura.imaging.label_files import write_label
from pleura.server.dmri.messages import describe_prediction
from pleura.server.dmri.proposer import DEFAULT_METHOD
from pleura.server.dmri.service import DmriService
from pleura.server.stock_launcher import StockLauncher
from pleura.studies.users import NAMELESS


class DmriApp(StockLauncher, MONAILabelApp):
    """`infer` and `next_sample` are for scripts that use a MONAI Label app without its server."""

    service_class = DmriService
    service: DmriService

    def infer(self, request: Mapping[str, Any], datastore: object = None) -> dict[str, Any]:
        """The result's `file` is a temporary flat label map, which the caller deletes."""
        desk = self.service.desk
        subject, phase = desk.overview.locate(request["image"])
        if request["model"] == "propagation":
            prediction = desk.propagate(subject, phase, NAMELESS, request.get("method", DEFAULT_METHOD))
        elif request["model"] == "segmentation":
            prediction = desk.segment(desk.overview.image(phase), phase)
        else:
            raise PleuraError("Without the server, the model must be propagation or segmentation.")
        with tempfile.NamedTemporaryFile(suffix=".nii.gz", delete=False) as file:
            path = Path(file.name)
        write_label(prediction.label, path)
        return {"file": str(path), "params": describe_prediction(prediction)}

    def next_sample(self, request: Mapping[str, Any]) -> dict[str, str]:
        found = self.service.desk.queue.next(request.get("strategy", "next_phase"), NAMELESS)
        return {"id": found[1].id} if found else {}
