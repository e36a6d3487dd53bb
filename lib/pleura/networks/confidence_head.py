"""The regression from signs of error to an outline's expected error."""

from torch import Tensor, nn

SIGN_COUNT = 12


class ConfidenceHead(nn.Module):
    """From (outlines, signs) to the log of 1 - Dice. Linear, so that it holds on scans unlike its own."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(SIGN_COUNT, 1)
        nn.init.zeros_(self.linear.weight)
        nn.init.constant_(self.linear.bias, -2.5)

    def forward(self, signs: Tensor) -> Tensor:
        return self.linear(signs)[:, 0]
