"""The objects that annotators trace. Slicer cannot import the `pleura` package; a test keeps both in step."""

SKIN = "skin"
UNREADABLE = "unreadable"
LUNGS = ("left_lung", "right_lung")
INNER_ORGANS = (*LUNGS, "left_kidney", "right_kidney", "liver", "spleen")
ORGANS = (SKIN, *INNER_ORGANS)
SEGMENTS = (*ORGANS, UNREADABLE)

COLOURS = {
    SKIN: (240, 200, 160),
    "left_lung": (86, 180, 233),
    "right_lung": (0, 190, 140),
    "left_kidney": (240, 228, 66),
    "right_kidney": (230, 159, 0),
    "liver": (225, 80, 60),
    "spleen": (204, 121, 200),
    UNREADABLE: (128, 128, 128),
}


def colour_fractions(segment: str) -> list[float]:
    return [channel / 255 for channel in COLOURS[segment]]


def spoken(organ: str) -> str:
    return organ.replace("_", " ")


def in_words(organs: list[str]) -> str:
    """Such as `the skin, liver and spleen`."""
    *first, last = map(spoken, organs)
    return f"the {', '.join(first)} and {last}" if first else f"the {last}"
