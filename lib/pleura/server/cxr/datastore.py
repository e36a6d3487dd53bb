"""MONAI Label's Datastore over a folder of radiographs. It tells of no read and no answer."""

from typing import Any

from pleura.cxr.reading import BlindedReading
from pleura.server.datastore import FINAL, FolderDatastore


class FilmDatastore(FolderDatastore):
    """A film counts as labelled once two readers have read it."""

    def __init__(self, reading: BlindedReading) -> None:
        super().__init__(reading.folder)
        self._reading = reading

    def list_images(self) -> list[str]:
        return [image.id for image in self._reading.usable()]

    def get_image_uri(self, image_id: str) -> str:
        return str(self._reading.collection.get(image_id).path)

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        return {"name": self._reading.collection.get(image_id).id}

    def get_labeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return self._reading.read_twice() if (label_tag or FINAL) == FINAL else []

    def refresh(self) -> None:
        self._reading.watcher.look()

    def status(self) -> dict[str, Any]:
        return {"total": len(self.list_images()), "completed": len(self.get_labeled_images())}

    def json(self) -> dict[str, Any]:
        objects = {
            image_id: {"image": {"info": {"name": image_id}}, "labels": {}} for image_id in self.list_images()
        }
        return {"name": self.name(), "description": self.description(), "objects": objects}
