"""nnU-Net v2 as a peer, in this process. It needs `pip install -e ".[peers]"`."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch

from pleura.exchange.nnunet import Dataset
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume
from pleura.networks.runtime import fast_precision, placed
from pleura.studies.store import Studies

# The planner's batch is sized for a GPU. In an hour on a CPU it would leave SGD a few hundred steps.
BATCH = 2


class NnUNet:
    """Planned on a studies folder's labels. One a process: nnU-Net reads its folders once, on import."""

    def __init__(self, studies: Studies, organs: Collection[Organ], configuration: str, work: Path) -> None:
        os.environ |= {f"nnUNet_{name}": str(work / name) for name in ("raw", "preprocessed", "results")}
        os.environ |= {"nnUNet_n_proc_DA": "1", "nnUNet_compile": "false"}
        from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
        from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

        dataset = Dataset(studies, work / "raw", organs)
        for subject, phase, stored in studies.labelled([]):
            dataset.add(subject, {phase: stored.label})
        dataset.finish()
        self._organs = np.array([0, *sorted(organs)], np.uint8)
        with contextlib.redirect_stdout(sys.stderr):
            planning.extract_fingerprint_dataset(1, num_processes=1)
            plans, _ = planning.plan_experiment_dataset(1)
            plans["configurations"][configuration]["batch_size"] = BATCH
            description = json.loads((dataset.folder / "dataset.json").read_text())
            self._trainer = nnUNetTrainer(
                plans | {"continue_training": False}, configuration, "all", description, torch.device("cpu")
            )
            planning.preprocess_dataset(1, configurations=[configuration], num_processes=[1])
            self._trainer.initialize()

    def train(self, minutes: float) -> int:
        """Its own schedule, fitted to the time, and in mixed precision as on a GPU. Returns the steps."""
        trainer, steps = self._trainer, 0
        with contextlib.redirect_stdout(sys.stderr):
            # Batches are made in this process, so that their cost is counted.
            os.environ |= {"nnUNet_n_proc_DA": "0"}
            trainer.on_train_start()
        placed(trainer.network).train()
        # Processor time, so that other work on the machine takes nothing from it.
        started, budget = time.process_time(), 60 * minutes * torch.get_num_threads()
        forward = trainer.network.forward

        def in_mixed_precision(batch: torch.Tensor) -> list[torch.Tensor]:
            with fast_precision():
                return [scale.float() for scale in forward(batch)]

        trainer.network.forward = in_mixed_precision
        while (spent := (time.process_time() - started) / budget) < 1:
            trainer.lr_scheduler.step(spent * trainer.num_epochs)
            loss = trainer.train_step(next(trainer.dataloader_train))["loss"]
            if (steps := steps + 1) % 100 == 0:
                print(f"step {steps}, {spent:.0%}, loss {loss:.3f}", file=sys.stderr, flush=True)
        del trainer.network.forward
        return steps

    def segment(self, image: Volume, *, mirroring: bool = True) -> Label:
        from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

        trainer = self._trainer
        with contextlib.redirect_stdout(sys.stderr):
            trainer.set_deep_supervision_enabled(False)
            predictor = nnUNetPredictor(use_mirroring=mirroring, device=trainer.device, allow_tqdm=False)
            predictor.manual_initialization(
                trainer.network,
                trainer.plans_manager,
                trainer.configuration_manager,
                [trainer.network.state_dict()],
                trainer.dataset_json,
                "nnUNetTrainer",
                trainer.inference_allowed_mirroring_axes,
            )
            # It reads files with SimpleITK, whose axes run the other way.
            voxels, spacing = image.array.T[None].astype(np.float32), image.grid.spacing[::-1].tolist()
            found = predictor.predict_single_npy_array(voxels, {"spacing": spacing})
        return Label(image.with_array(self._organs[found.T]))
