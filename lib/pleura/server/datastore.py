"""MONAI Label's Datastore over a studies folder: what is the same for both apps."""

from pathlib import Path
from typing import Any

from monailabel.interfaces.datastore import Datastore, DefaultLabelTag

from pleura.errors import NotAllowedError
from pleura.studies.folder import StudiesFolder

FINAL, ORIGINAL = DefaultLabelTag.FINAL.value, DefaultLabelTag.ORIGINAL.value
NEVER_DELETED = "Images and labels are never deleted. Restore a version with `pleura history`."


class FolderDatastore(Datastore):
    """An app's datastore adds `list_images`, `get_image_uri`, `get_image_info`, `get_labeled_images`,
    `refresh`, `status` and `json`; and, if it keeps labels as files, the methods for those.

    A label's id is its image's.
    """

    def __init__(self, folder: StudiesFolder) -> None:
        self.folder = folder
        self._name, self._description = folder.path.name, "A Pleura studies folder."

    def name(self) -> str:
        return self._name

    def set_name(self, name: str) -> None:
        self._name = name

    def description(self) -> str:
        return self._description

    def set_description(self, description: str) -> None:
        self._description = description

    def datalist(self) -> list[dict[str, Any]]:
        return [
            {"image": self.get_image_uri(image_id), "label": self.get_label_uri(image_id, FINAL)}
            for image_id in self.get_labeled_images()
        ]

    def get_unlabeled_images(
        self, label_tag: str | None = None, labels: list[str] | None = None
    ) -> list[str]:
        labelled = set(self.get_labeled_images(label_tag, labels))
        return [image_id for image_id in self.list_images() if image_id not in labelled]

    def get_image(self, image_id: str, params: object = None) -> bytes:
        return Path(self.get_image_uri(image_id)).read_bytes()

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        """Tag -> the label's id."""
        return {tag: image_id for tag in (FINAL, ORIGINAL) if self.get_label_uri(image_id, tag)}

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return image_id if self.get_label_uri(image_id, tag) else ""

    def get_label(self, label_id: str, label_tag: str, params: object = None) -> bytes | None:
        uri = self.get_label_uri(label_id, label_tag)
        return Path(uri).read_bytes() if uri else None

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        """Empty if there is no such label."""
        return ""

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, Any]:
        return {}

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        raise NotAllowedError("This app takes no uploads. Put the image in the studies folder.")

    def save_label(
        self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]
    ) -> str:
        raise NotAllowedError("This app keeps no label files.")

    def update_label_info(self, label_id: str, label_tag: str, info: dict[str, Any]) -> None:
        raise NotAllowedError("This app keeps no notes on labels.")

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        raise NotAllowedError("Pleura keeps no notes on images, because they could name a patient.")

    def get_dataset_archive(self, limit_cases: int | None) -> str:
        raise NotAllowedError("Use `pleura export`, which leaves out what nobody has checked.")

    def remove_image(self, image_id: str) -> None:
        raise NotAllowedError(NEVER_DELETED)

    def remove_label(self, label_id: str, label_tag: str) -> None:
        raise NotAllowedError(NEVER_DELETED)
