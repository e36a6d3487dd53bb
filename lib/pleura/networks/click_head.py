"""The small network that decides, voxel by voxel, how far a click's correction extends."""

from torch import nn

FEATURE_COUNT = 34
# Models that Pleura 0.1 stored hold a head that read other features.
FORMER_FEATURE_COUNT = 22
WIDTH = 64


class ClickHead(nn.Sequential):
    """From (voxels, features) to the logit that each voxel belongs on the click's side of the outline."""

    def __init__(self, feature_count: int = FEATURE_COUNT) -> None:
        super().__init__(
            nn.Linear(feature_count, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, 1),
            nn.Flatten(0),
        )
