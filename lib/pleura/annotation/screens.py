"""The label that a person had on screen, pieced together from the labels that the server still has."""

from collections.abc import Iterable

from pleura.annotation.openings import Window
from pleura.imaging.label import Label
from pleura.imaging.segments import UNREADABLE
from pleura.imaging.structures import Structure
from pleura.studies.provenance import fingerprints


def label_on_screen(window: Window, labels: Iterable[Label]) -> Label | None:
    """Each of the window's structures from the label that has its very mask, else from the first with any.

    `labels` come in the order of their likelihood, and are read only as far as needed. For a window that
    was never given a label, as a script's, the first of them stands in.
    """
    shown = {name: mask for name, mask in window.masks if name != UNREADABLE}
    sources: dict[Structure, Label] = {}
    if not shown:
        return next(iter(labels), None)
    for label in labels:
        for structure, mask in fingerprints(label).items():
            if shown.get(structure.key) == mask:
                sources[structure] = label
                del shown[structure.key]
            elif structure.key in shown:
                sources.setdefault(structure, label)
        if not shown:
            break
    if not sources:
        return None
    first = next(iter(sources.values()))
    if all(label is first for label in sources.values()):
        return first if len(sources) == len(first.traced) else first.only(sources)
    return Label.from_masks({one: label.mask(one) for one, label in sources.items()}, first.grid)
