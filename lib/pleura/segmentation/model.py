"""A model folder: the networks' weights and the settings that they were trained with."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pleura.errors import PleuraError
from pleura.files import shipped_model, write_json
from pleura.imaging.organs import Organ
from pleura.imaging.structures import OwnStructure
from pleura.networks.abcnet import PAPER_SIZE, ABCNet, ABCNetSize
from pleura.networks.click_head import FORMER_FEATURE_COUNT, ClickHead
from pleura.networks.confidence_head import ConfidenceHead
from pleura.networks.dlr import DLR
from pleura.networks.edge_net import EdgeNet
from pleura.networks.runtime import load_weights, save_weights
from pleura.segmentation.own_structures import LearntStructure
from pleura.segmentation.place import Place

# Format 1 has no edge network and no confidence head.
FORMATS = (1, 2)
SETTINGS_FILE = "model.json"


@dataclass(frozen=True)
class PatchNetwork:
    """The paper's ABCNet for one organ, with the mean and deviation of that organ's training voxels."""

    network: ABCNet
    mean: float
    deviation: float


@dataclass(frozen=True)
class EdgeStage:
    """The edge network, and the confidence head that judges its outlines."""

    network: EdgeNet
    confidence_head: ConfidenceHead


@dataclass(frozen=True)
class Model:
    standard_median: float
    # The upper ends of DL-R's three intensity windows, on the standard scale.
    windows: tuple[float, ...]
    dlr: DLR
    abcnet: ABCNet
    size: ABCNetSize
    click_head: ClickHead
    # Only the `paper` recipe has these. They replace `abcnet` wherever there is no guidance.
    patch_networks: dict[Organ, PatchNetwork] = field(default_factory=dict)
    edges: EdgeStage | None = None
    structures: dict[OwnStructure, LearntStructure] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path) -> Model:
        try:
            settings = json.loads((folder / SETTINGS_FILE).read_bytes())
            if settings["format"] not in FORMATS:
                raise PleuraError(f"The model in {folder} has format {settings['format']}: update Pleura.")
            size = ABCNetSize(**settings["abcnet"])
            z_scores = {Organ[key.upper()]: value for key, value in settings["z_scores"].items()}
            median, windows = settings["standard_median"], tuple(settings["windows"])
            own = [
                (
                    _definition().validate_python(entry["structure"]),
                    Place(**entry["place"]),
                    float(entry["dice"]),
                )
                for entry in settings.get("structures", [])
            ]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise PleuraError(f"{folder} holds no readable dMRI model: {error}") from error
        patch_networks = {
            organ: PatchNetwork(load_weights(ABCNet(PAPER_SIZE), _weights(folder, organ.key)), *z_score)
            for organ, z_score in z_scores.items()
        }
        dlr, abcnet = (
            load_weights(DLR(), _weights(folder, "dlr")),
            load_weights(ABCNet(size), _weights(folder, "abcnet")),
        )
        click_head = _click_head(folder)
        edges = None
        if settings["format"] > 1:
            edges = EdgeStage(
                load_weights(EdgeNet(), _weights(folder, "edges")),
                load_weights(ConfidenceHead(), _weights(folder, "confidence")),
            )
        structures = {
            structure: LearntStructure(
                load_weights(ABCNet(size), _weights(folder, f"structure-{n}")), place, dice
            )
            for n, (structure, place, dice) in enumerate(own, 1)
        }
        return cls(median, windows, dlr, abcnet, size, click_head, patch_networks, edges, structures)

    def save(self, folder: Path) -> None:
        networks = {"dlr": self.dlr, "abcnet": self.abcnet, "clicks": self.click_head}
        networks |= {organ.key: patch.network for organ, patch in self.patch_networks.items()}
        if self.edges:
            networks |= {"edges": self.edges.network, "confidence": self.edges.confidence_head}
        networks |= {f"structure-{n}": learnt.network for n, learnt in enumerate(self.structures.values(), 1)}
        for name, network in networks.items():
            save_weights(network, _weights(folder, name))
        settings = {
            "format": FORMATS[self.edges is not None],
            "standard_median": self.standard_median,
            "windows": self.windows,
            "abcnet": asdict(self.size),
            "z_scores": {
                organ.key: (patch.mean, patch.deviation) for organ, patch in self.patch_networks.items()
            },
            "structures": [
                {
                    "structure": _definition().dump_python(structure, mode="json"),
                    "place": asdict(learnt.place),
                    "dice": learnt.dice,
                }
                for structure, learnt in self.structures.items()
            ],
        }
        write_json(folder / SETTINGS_FILE, settings)


def _definition() -> Any:
    """Reads and writes a structure's definition. Imported here, since pretraining runs without pydantic."""
    from pydantic import TypeAdapter

    return TypeAdapter(OwnStructure)


def _click_head(folder: Path) -> ClickHead:
    """A head that reads former features gives way to the shipped one, which suits any model."""
    path = _weights(folder, "clicks")
    with suppress(PleuraError):
        load_weights(ClickHead(FORMER_FEATURE_COUNT), path)
        path = _weights(shipped_model("dmri"), "clicks")
    return load_weights(ClickHead(), path)


def _weights(folder: Path, name: str) -> Path:
    return folder / f"{name}.safetensors"
