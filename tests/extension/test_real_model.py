"""With the shipped networks and real registration. It asserts what travels, not how good the model is."""

import numpy as np

from live_server import in_thread
from pleura.imaging.formats import write_phases
from pleura.imaging.organs import Organ
from pleura.imaging.segments import with_holes_filled
from pleura.server.dmri.app import DmriApp
from pleura.studies.store import Studies


def test_the_loop_on_a_simulated_child(child, newcomer, tmp_path):
    images, truths = zip(*child[:2], strict=True)
    folder, user = tmp_path / "children", newcomer
    write_phases(images, folder / "child.nii.gz")
    user.grid = images[0].grid
    with in_thread(DmriApp("", folder, {"background_scoring": False})) as address:
        user.connect(address)
        assert user.open("child").startswith("Segmented phase 0.")
        liver, drawn = truths[0].mask(Organ.LIVER), user.mask("liver")
        right = np.flatnonzero(liver.any(axis=(0, 1)))[1::4]
        for index in right:
            drawn[..., index] = liver[..., index]
            user.paint("liver", drawn, "Set")
        assert user.press("S").startswith(f"Spread from {len(right)} slices. Liver:")
        assert np.array_equal(user.mask("liver")[..., right], liver[..., right])
        for organ in Organ:
            user.paint(organ.key, truths[0].mask(organ), "Set")
        assert user.press("P").startswith("Propagated to phase 1. Skin: +")
        assert user.press("D").startswith("Check the")
        user.go_to(1)
        carried = user.label()
        user.see(0, 1)
        assert user.press("Ctrl+Shift+Return") == "Submitted phases 0, 1."

    studies = Studies(folder)
    first, second = (studies.read_label(phase).label for phase in studies.subject("child").phases)
    for stored, shown in ((first, truths[0]), (second, carried)):
        assert np.array_equal(stored.flat.array, with_holes_filled(shown).flat.array) and not stored.untraced
