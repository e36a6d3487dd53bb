"""Other programs that fill in an organ from a few drawn slices."""

import numpy as np
import torch
from torch.nn import functional

from pleura.imaging.boxes import Box
from pleura.segmentation.corrections import Slices

SAM = "facebook/sam2.1-hiera-tiny"
SAM_SIDE = 1024


def has_interpolation() -> bool:
    import itk

    return hasattr(itk, "MorphologicalContourInterpolator")


def interpolated(drawn: np.ndarray, axis: int) -> np.ndarray:
    """By the filter behind Slicer's Fill between slices."""
    import itk

    filled, region = np.zeros_like(drawn), (Box.around(drawn) or Box.whole(drawn.shape)).enlarged(2).slices
    image = itk.image_from_array(np.ascontiguousarray(drawn[region], np.int16))
    # ITK counts the axes from the last.
    filled[region] = itk.array_from_image(itk.morphological_contour_interpolator(image, axis=2 - axis)) > 0
    return filled


@torch.inference_mode()
def tracked_by_sam(image: np.ndarray, drawn: np.ndarray, right: Slices, searched: Slices) -> np.ndarray:
    """SAM 2.1 follows the masks of the `right` slices through the `searched` ones, as through a video."""
    from transformers import Sam2VideoInferenceSession, Sam2VideoModel

    def enlarged(planes: np.ndarray) -> torch.Tensor:
        return functional.interpolate(
            torch.from_numpy(planes).float()[:, None], (SAM_SIDE, SAM_SIDE), mode="bilinear"
        )

    first, stop = searched.indices[0], searched.indices[-1] + 1
    planes, masks = (np.moveaxis(array, right.axis, 0)[first:stop] for array in (image, drawn))
    grey = enlarged((planes / np.percentile(planes, 99.8)).clip(0, 1))
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    session = Sam2VideoInferenceSession(
        (grey - mean) / deviation,
        SAM_SIDE,
        SAM_SIDE,
        dtype=torch.float32,
        max_vision_features_cache_size=len(planes),
    )
    model, prompted = Sam2VideoModel.from_pretrained(SAM).eval(), [index - first for index in right.indices]
    for frame in prompted:
        session.add_mask_inputs(
            session.obj_id_to_idx(1), frame, (enlarged(masks[frame : frame + 1]) > 0.5).float()
        )
        session.obj_with_new_inputs = [1]
        model(session, frame_idx=frame)
    tracked = drawn & right.mask(drawn.shape)
    for frame in (*range(prompted[0], len(planes)), *range(prompted[0] - 1, -1, -1)):
        if frame not in prompted:
            logits = model(session, frame_idx=frame, reverse=frame < prompted[0]).pred_masks
            logits = functional.interpolate(
                logits.reshape(1, 1, *logits.shape[-2:]), planes.shape[1:], mode="bilinear"
            )
            np.moveaxis(tracked, right.axis, 0)[first + frame] = logits[0, 0].numpy() > 0
    return tracked
