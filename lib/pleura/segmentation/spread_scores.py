"""How Spread weighs the drawn slices, the image, the model and the draft on screen, voxel by voxel."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pleura.segmentation.corrections import lumps
from pleura.segmentation.evidence import Evidence
from pleura.segmentation.likeness import looks_of, regress
from pleura.segmentation.shape_interpolation import between, interpolate_solid, signed_distances
from pleura.segmentation.slice_flow import follow_outlines

# Each opinion's weight beside a right slice, and far from any. Opinions are logits or millimetres.
WITH_MODEL = {
    "guided": (0.3, 0.3),
    "flow": (0.05, 0.05),
    "inside both": (0.25, 0.0),
    "outside both": (0.05, 0.0),
    "screen": (1.0, 1.0),
    "likeness": (4.0, 3.0),
}
WITHOUT_MODEL = {
    "shape": (0.0, 0.2),
    "flow": (0.1, 0.2),
    "inside both": (0.3, 0.0),
    "outside both": (0.2, 0.0),
    "screen": (0.6, 2.5),
    "likeness": (5.0, 3.0),
}
FADING_MM = 30.0
# Only voxels this close to some outline of the structure are judged by their looks.
BAND_MM = 8.0
MOST_JUDGED = 50_000
SMALL_PIXEL_MM = 1.6
DRAWN_SAMPLES, GUESSED_SAMPLES = 450, 100
DRAWN_NOISE = 0.37
# Right slices that hold less than this share of the structure say too little about its looks. Between none
# and that share, the weak labels' noise and the weight of the likeness run through these ranges.
TELLING_SHARE = 0.1
GUESSED_NOISE = (0.7, 6.0)
LIKENESS_SAY = (0.3, 1.0)
# How much of a right slice's correction is passed on to the draft beside it.
CORRECTION_SHARE = 0.7
EDGE_MM = 1.2
SMOOTHING_MM = 1.2
# Two runs of the model differ a little, which is no knowledge.
CHANCE_TRUST = 0.1
# A draft counts as the model's own once it shares this many times as much edge with the model as the right
# slices do. Empty slices are taken to share the usual part.
SHARED_EDGE_RATIO = (1.5, 1.9)
USUAL_SHARED_EDGE = 0.3
# The weight of an outline that was traced or carried. It is reached as the draft's departure from what the
# model and Spread draw runs through this range, in units of the right slices' departure from the model.
TRACED_WEIGHT = 4.0
TRACED_DEPARTURE = (0.25, 0.5)
# That unit where the right slices are empty, or just as the model draws them.
LEAST_DEPARTURE = 0.15
# The weight falls to none as the right slices' widening runs through this range of standard errors.
CLEAR_WIDENING = (2.0, 4.0)
# From slice to slice, in the unit of the gaps: about a quarter of a millimetre.
LEAST_WOBBLE = 0.08


@dataclass
class SpreadStack:
    """One structure's window, with the drawn slices' axis first in every array but the evidence's."""

    evidence: Evidence
    # In the window's order, as the two masks are.
    axis: int
    right: np.ndarray
    mask: np.ndarray
    other_organs: np.ndarray
    guided_logits: np.ndarray | None = None

    def of(self, array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, self.axis, 0)

    def in_window(self, array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, 0, self.axis)

    @cached_property
    def spacing(self) -> np.ndarray:
        return self.evidence.window.spacing[[self.axis, *np.delete(range(3), self.axis)]]

    @cached_property
    def shown(self) -> np.ndarray:
        return np.ascontiguousarray(self.of(self.mask))

    @cached_property
    def taken(self) -> np.ndarray:
        return self.of(self.other_organs)

    @cached_property
    def modelled(self) -> np.ndarray | None:
        """The model's own outline."""
        logits = self.evidence.logits
        return None if logits is None else (self.of(logits) > 0) & ~self.taken

    @cached_property
    def modelled_distances(self) -> np.ndarray:
        assert self.modelled is not None
        return signed_distances(self.modelled, self.spacing)

    @cached_property
    def sides(self) -> tuple[np.ndarray, np.ndarray]:
        """For each slice, the places in `right` of the nearest right slice on each side, or the last."""
        slices, last = np.arange(len(self.shown)), len(self.right) - 1
        below, above = np.searchsorted(self.right, slices, "right") - 1, np.searchsorted(self.right, slices)
        return below.clip(0, last), above.clip(0, last)

    @cached_property
    def drafted(self) -> np.ndarray:
        """Which slices hold a draft. An empty one does if the draft has ended there, and no drawing has."""
        filled, is_right = self.shown.any(axis=(1, 2)), np.isin(np.arange(len(self.shown)), self.right)
        if not (filled & ~is_right).any():
            return np.zeros(len(filled), bool)
        # A drawn slice with nothing on either side lies outside the draft.
        alone = (filled & ~np.r_[False, filled[:-1]] & ~np.r_[filled[1:], False])[self.right]
        below, above = self.sides
        spanned = (below != above) & filled[self.right[below]] & filled[self.right[above]]
        return ~is_right & (filled | ~(spanned | alone[below] | alone[above]))

    @cached_property
    def traced(self) -> float:
        """From 0 for the model's own draft to 1 for one that was traced or carried.

        The model's own runs along the model's outline much more often than the right slices do.
        """
        if self.modelled is None or not self.drafted.any():
            return 0.0
        distances = signed_distances(self.shown, self.spacing)
        edge = np.abs(distances) < 2 * self.spacing[1:].max()
        shared = np.abs(distances - self.modelled_distances) < self.spacing[1:].min() / 2
        draft, right = (
            shared[slices][edge[slices]].mean() if edge[slices].any() else USUAL_SHARED_EDGE
            for slices in (self.drafted, self.right)
        )
        return float(np.interp(draft / max(right, 0.01), SHARED_EDGE_RATIO, (1, 0)))

    @cached_property
    def departures(self) -> tuple[np.ndarray, np.ndarray]:
        """The lumps by which the draft departs from the model's outline: those to keep, and those to drop.

        They are somebody's edits or come from a carried label, and stay unless a right slice says otherwise.
        In a traced draft, one that a right slice only grazes, or that lies on one slice and one side of it,
        is in neither set.
        """
        if self.modelled is None:
            return np.zeros_like(self.shown), np.zeros_like(self.shown)
        kept, dropped = np.zeros_like(self.shown), np.zeros_like(self.shown)
        for inside in (True, False):
            differs = (self.shown == inside) & (self.modelled != inside) & self.drafted[:, None, None]
            numbers = lumps(differs, self.spacing)
            votes, voters = np.zeros((2, numbers.max() + 1))
            extends = np.zeros(len(votes), bool)
            extends[numbers[1:][numbers[1:] == numbers[:-1]]] = True
            for index in self.right:
                # Where the model is no better on the right slice, that slice says nothing against a lump.
                ballots = np.where(self.shown[index] == inside, 1.0 * (self.modelled[index] != inside), -1)
                sides = numbers[[side for side in (index - 1, index + 1) if 0 <= side < len(numbers)]]
                extends[sides[:, sides.all(axis=0)]] = True
                for beside in sides:
                    votes += np.bincount(beside.ravel(), ballots.ravel(), len(votes))
                    voters += np.bincount(beside.ravel(), minlength=len(votes))
            kept |= (numbers > 0) & (votes >= 0)[numbers]
            refuted = extends & (votes < -voters / 2) if self.traced > 0.5 else votes < 0
            dropped |= (numbers > 0) & refuted[numbers]
        return kept, dropped

    @property
    def kept_lumps(self) -> np.ndarray:
        return self.departures[0]

    @cached_property
    def best_draft(self) -> np.ndarray:
        """The mask on screen, with the model's outline where there is no draft or a contradicted lump."""
        assert self.modelled is not None
        draft = np.where(self.drafted[:, None, None] & ~self.departures[1], self.shown, self.modelled)
        draft[self.right] = self.shown[self.right]
        return draft


def score_voxels(stack: SpreadStack) -> np.ndarray:
    """The logit that each voxel belongs to the structure."""
    opinions, weights = gather_opinions(stack), WITHOUT_MODEL if stack.modelled is None else WITH_MODEL
    away_mm = np.abs(np.arange(len(stack.shown))[:, None] - stack.right).min(axis=1) * stack.spacing[0]
    nearness = np.exp(-((away_mm / FADING_MM) ** 2)).astype(np.float32)[:, None, None]

    def weight(name: str) -> np.ndarray:
        return weights[name][0] * nearness + weights[name][1] * (1 - nearness)

    scores = np.sum([weight(name) * opinion for name, opinion in opinions.items()], axis=0)
    telling = min(1, stack.shown[stack.right].sum() / (TELLING_SHARE * max(np.count_nonzero(scores > 0), 1)))
    say, noise = (float(np.interp(telling, (0, 1), ends)) for ends in (LIKENESS_SAY, GUESSED_NOISE))
    scores += say * weight("likeness") * _likeness(stack, scores, noise)
    scores = stack.of(stack.evidence.window.blurred(stack.in_window(scores.clip(-8, 8)), SMOOTHING_MM))
    return scores + _traced_draft(stack, scores > 0)


def _traced_draft(stack: SpreadStack, redrawn: np.ndarray) -> np.ndarray | float:
    """Logits that hold the draft in place, as far as it is neither the model's outline nor Spread's.

    Such a draft was traced or carried, and knows details that redrawing it from the image would lose. It is
    let go if the right slices are clearly wider or tighter than it is.
    """
    if stack.modelled is None or not stack.traced:
        return 0.0
    distances = signed_distances(stack.best_draft, stack.spacing)
    edge = np.abs(distances) < 2 * stack.spacing[1:].max()
    from_model = np.tanh((distances - stack.modelled_distances) / 3)
    from_redrawn = np.tanh((distances - signed_distances(redrawn, stack.spacing)) / 3)

    def departure(gaps: np.ndarray, slices: np.ndarray) -> float:
        return float(np.square(gaps[slices][edge[slices]]).sum() / max(edge[slices].sum(), 1))

    least = min(departure(gaps, stack.drafted) for gaps in (from_model, from_redrawn))
    unit = max(departure(from_model, stack.right), LEAST_DEPARTURE)
    weight = np.interp(least / unit, TRACED_DEPARTURE, (0, TRACED_WEIGHT))
    weight *= stack.traced * np.interp(_widening(stack, from_model, edge), CLEAR_WIDENING, (1, 0))
    return float(weight) * np.tanh(distances) * (stack.drafted[:, None, None] & ~stack.departures[1])


def _widening(stack: SpreadStack, gaps: np.ndarray, edge: np.ndarray) -> float:
    """By how many standard errors the `gaps` at the edge differ between the right slices and the draft."""
    # Far from the model's outline, as on a slice that it misses, a gap is no measure of width.
    edge = edge & (np.abs(gaps) < np.tanh(BAND_MM / 3))
    lengths = edge.sum(axis=(1, 2))
    widths = (gaps * edge).sum(axis=(1, 2)) / lengths.clip(1)
    drafted, right = np.flatnonzero(stack.drafted & (lengths > 0)), stack.right[lengths[stack.right] > 0]
    if len(drafted) < 2 or not len(right):
        return 0.0
    steps = widths[right] - np.interp(right, drafted, widths[drafted])
    wobble = max(float(np.median(np.abs(np.diff(widths[drafted])))), LEAST_WOBBLE)
    return abs(float(np.average(steps, weights=lengths[right]))) * len(right) ** 0.5 / wobble


def gather_opinions(stack: SpreadStack) -> dict[str, np.ndarray]:
    shown, right, spacing = stack.shown, stack.right, stack.spacing
    drawn = signed_distances(shown[right], spacing)
    flow = follow_outlines(stack.of(stack.evidence.brightness), drawn, right, spacing)
    below, above = stack.sides
    opinions = {
        "flow": flow.clip(-8, 8),
        "inside both": np.minimum(drawn[below], drawn[above]).clip(0, 6) * (below != above)[:, None, None],
        "outside both": np.maximum(drawn[below], drawn[above]).clip(-12, 0),
        "screen": _screen(stack, drawn),
    }
    # An empty slice shows where a structure ends, and says nothing of a draft that no drawing leads to.
    empty = ~shown[right].any(axis=(1, 2))
    for name in ("flow", "outside both"):
        opinions[name][stack.drafted & empty[below] & empty[above]] = 0
    if stack.guided_logits is not None:
        return opinions | {"guided": stack.guided_logits.clip(-10, 10)}
    shape = interpolate_solid(shown, right, spacing)
    # Beyond the drawn slices a draft knows more than they do.
    beyond = stack.drafted & (below == above)
    shape[beyond] = opinions["screen"][beyond]
    opinions["outside both"][beyond] = 0
    return opinions | {"shape": shape.clip(-20, 10)}


def _screen(stack: SpreadStack, drawn: np.ndarray) -> np.ndarray:
    """The draft's signed distances, moved as the right slices were, and weighted by what the draft knows.

    What stood on a right slice before its correction is gone, so it is estimated from the slices beside it.
    """
    drafted, right, spacing = np.flatnonzero(stack.drafted), stack.right, stack.spacing
    if not len(drafted):
        return np.zeros(stack.shown.shape, np.float32)
    count, draft = len(stack.shown), stack.shown if stack.modelled is None else stack.best_draft
    distances = signed_distances(draft, spacing)
    own = 0 * distances if stack.modelled is None else stack.modelled_distances
    extra = between((distances - own)[drafted], drafted, count)[right]
    needed = drawn - own[right]
    trust = 1.0
    if stack.modelled is not None:
        # A draft knows more than the model as far as it differs from it in the way that the right slices do.
        edge = (np.abs(drawn) < 2 * spacing[1:].max()) & (own[right] > -BAND_MM)
        had, wanted = (np.tanh(values[edge] / 3) for values in (extra, needed))
        trust = max(0.0, float(had @ wanted / max(had @ had, wanted @ wanted, 1e-6)) - CHANCE_TRUST)
    correction = needed - extra
    # A small one may be the estimate's own error.
    correction -= correction.clip(-1, 1)
    away_mm = np.abs(np.arange(count)[:, None] - right).min(axis=1) * spacing[0]
    fading = np.exp(-((away_mm / FADING_MM) ** 2))[:, None, None].astype(np.float32)
    moved = distances + CORRECTION_SHARE * fading * between(correction, right, count)
    return trust * 4 * np.tanh(moved / 1.5) * stack.drafted[:, None, None]


def _likeness(stack: SpreadStack, scores: np.ndarray, guessed_noise: float) -> np.ndarray:
    """From about -1 to 1: how much each voxel looks like the inside on the right slices.

    A few voxels of the other slices join in with the `scores` as weak labels, so that one right slice, or
    only empty ones, cannot overturn the whole organ.
    """
    shown, right, spacing, window = stack.shown, stack.right, stack.spacing, stack.evidence.window
    is_right = np.broadcast_to(np.isin(np.arange(len(shown)), right)[:, None, None], shown.shape)
    rough = np.where(is_right, shown, scores > 0)
    distances = signed_distances(rough, spacing)
    other = stack.modelled_distances if stack.modelled is not None else distances
    beside = [distances.take(np.arange(len(shown)) + step, axis=0, mode="clip") - 4 for step in (-1, 1)]
    reach = max(BAND_MM, 1.6 * spacing[1:].min())
    band = (np.maximum.reduce([distances, other, *beside]) > -reach) & (np.minimum(distances, other) < reach)
    likeness = np.where(rough, np.float32(1), np.float32(-1))
    wanted, drawn = np.flatnonzero(band & ~is_right), np.flatnonzero(band & is_right)
    if not len(wanted) or not len(drawn):
        return likeness
    rng, edge, model_edge = np.random.default_rng(0), distances.ravel()[drawn], other.ravel()[drawn]
    chances = np.exp(-abs(edge) / 3) + np.exp(-abs(model_edge) / 3) + 0.5 * (edge * model_edge < 0) + 0.06
    drawn = rng.choice(drawn, min(DRAWN_SAMPLES, len(drawn)), replace=False, p=chances / chances.sum())
    guessed = rng.choice(wanted, GUESSED_SAMPLES)
    voxels = np.array(np.unravel_index(np.r_[drawn, guessed, wanted], shown.shape))
    voxels = voxels[np.argsort([stack.axis, *np.delete(range(3), stack.axis)])]
    known = len(drawn) + len(guessed)
    judged, stride = _thinned(voxels, len(wanted), window.spacing)
    judged[:known] = True
    if judged.sum() == known:
        return likeness
    voxels = voxels[:, judged]
    looks = looks_of(stack.evidence, stack.in_window(rough), voxels, stack.axis)
    labels = np.r_[np.tanh(distances.ravel()[drawn] / EDGE_MM), np.tanh(scores.ravel()[guessed])]
    noise = np.repeat([DRAWN_NOISE, guessed_noise], [len(drawn), len(guessed)])
    total, counts = np.zeros((2, *stack.mask.shape), np.float32)
    total[tuple(voxels[:, known:])] = regress(looks[:known], labels, noise, looks[known:])
    counts[tuple(voxels[:, known:])] = 1
    sigma_mm = 0.3 * stride * window.spacing[1:].min()
    total, counts = (stack.of(window.blurred(values, sigma_mm)) for values in (total, counts))
    return np.where(band & (counts > 0.02), total / counts.clip(0.02), likeness)


def _thinned(voxels: np.ndarray, count: int, spacing: np.ndarray) -> tuple[np.ndarray, int]:
    """Which of a window's voxels (3, N) are judged, and about how many pixels lie between two of them.

    Small pixels are judged in a chequer pattern, and large structures on a coarser lattice.
    """
    stride = max(int(np.ceil(np.sqrt(count / MOST_JUDGED))), 2 if spacing[1:].max() < SMALL_PIXEL_MM else 1)
    if stride == 2:
        return (voxels[1] + voxels[2]) % 2 == 0, stride
    return (voxels[1:] % max(1, stride - 1) == 0).all(axis=0), stride
