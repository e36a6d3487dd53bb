"""Which seeds a phase takes an organ from, and their weights. The last phase is followed by the first."""

from collections.abc import Collection


def distance(phase: int, other: int, count: int) -> int:
    """Steps between two phases, the shorter way round."""
    return min((phase - other) % count, (other - phase) % count)


def nearest(phase: int, seeds: Collection[int], count: int) -> int:
    """The closest seed; of two equally close, the one that comes before the phase."""
    return min(seeds, key=lambda seed: (distance(phase, seed, count), (phase - seed) % count))


def previous(phase: int, seed: int, count: int) -> int:
    """The phase's neighbour on the shorter way to the seed."""
    return (phase - 1 if (phase - seed) % count <= (seed - phase) % count else phase + 1) % count


def weights(phase: int, seeds: Collection[int], count: int) -> dict[int, float]:
    """The seeds on either side of an unlabelled phase. Their weights fall with distance and add up to 1."""
    before = min(seeds, key=lambda seed: (phase - seed) % count)
    after = min(seeds, key=lambda seed: (seed - phase) % count)
    if before == after:
        return {before: 1.0}
    behind, ahead = (phase - before) % count, (after - phase) % count
    return {before: ahead / (behind + ahead), after: behind / (behind + ahead)}
