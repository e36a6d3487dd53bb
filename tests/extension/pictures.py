"""Draws the pictures of docs/annotating.md.

    PYTHONPATH=tests:benchmarks/references python tests/extension/pictures.py

The panels are the real ones, on PySide. The slices beside them are drawn here, from the same scene.
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageQt
from PySide6.QtUiTools import QUiLoader
from scipy import ndimage

from cxr_films import chest, write_png
from desktop_slicer import APPLICATION, CollapsibleButton, QtCore, QtGui, QtWidgets, desktop_slicer
from extension_user import Annotator, User
from live_server import in_thread
from pleura.imaging.formats import write_phases
from pleura.imaging.organs import Organ
from pleura.server.cxr.app import CxrApp
from pleura.server.dmri.app import DmriApp
from pleura.simulation.demo import DEMO_CHILDREN
from pleura.simulation.phantom import breathing_child
from stock_plugin import PLUGINS, volume_of

IMAGES = Path(__file__).parents[2] / "docs" / "images"
FONT = ImageFont.load_default(15)
QUIET = {"background_scoring": False}
PANEL_WIDTH = 470


def sagittal(image, label, through, size):
    """The slice with most of the organ `through`, facing left, with each object's outer outline."""
    image = image.canonical()
    label = label.on(image.grid)
    index = label.mask(through).sum(axis=(1, 2)).argmax()

    def enlarged(array):
        plane = Image.fromarray(array[index].T[::-1, ::-1].astype(np.float32))
        return np.asarray(plane.resize((size, size), Image.BILINEAR))

    grey = (enlarged(image.array) / np.percentile(image.array, 99.5)).clip(0, 1)
    picture = np.repeat((255 * grey).astype(np.uint8)[..., None], 3, axis=2)
    for organ, mask in label.masks().items():
        inside = ndimage.binary_fill_holes(enlarged(mask) > 0.5)
        picture[inside & ~ndimage.binary_erosion(inside, iterations=2)] = organ.colour
    return Image.fromarray(picture)


def grabbed(widget):
    for _ in range(3):
        APPLICATION.processEvents()
        widget.resize(PANEL_WIDTH, widget.sizeHint().height())
    return ImageQt.fromqpixmap(widget.grab()).convert("RGB")


def save(name, *parts):
    picture = Image.new("RGB", (sum(part.width for part in parts), max(part.height for part in parts)))
    for number, part in enumerate(parts):
        picture.paste(part, (sum(p.width for p in parts[:number]), (picture.height - part.height) // 2))
    picture.quantize(128, Image.Quantize.MAXCOVERAGE).save(IMAGES / name, optimize=True)


def draw_objects(image, label):
    legend = Image.new("RGB", (120, 360))
    for organ in Organ:
        ImageDraw.Draw(legend).text((10, 70 + 26 * organ), organ.key, organ.colour, FONT)
    slices = [sagittal(image, label, organ, 360) for organ in (Organ.RIGHT_KIDNEY, Organ.LEFT_KIDNEY)]
    save("objects.png", *slices, legend)


def draw_cycle_panel(app, folder, name, cycle):
    write_phases([image for image, _ in cycle], folder / f"{name}.nii.gz")
    user = Annotator(app, cycle[0][0].grid)
    with in_thread(DmriApp("", folder, QUIET)) as address:
        user.connect(address)
        user.open(name)
        for organ in Organ:
            user.paint(organ.key, cycle[0][1].mask(organ), "Set")
        user.see()
        user.press("Ctrl+Return")
        user.press("P")
        user.go_to(3)
        user.see(1)
        liver, drawn = cycle[3][1].mask(Organ.LIVER), user.mask("liver")
        for index in np.flatnonzero(liver.any(axis=(0, 1)))[2::4]:
            drawn[..., index] = liver[..., index]
            user.paint("liver", drawn, "Set")
        user.press("S")
        shown = sagittal(volume_of(user.cycle.sequences.volume), user.label(), Organ.RIGHT_KIDNEY, 520)
        save("cycle-panel.png", grabbed(app.window), shown)
        app.window.resize(1500, 800)
        user.press("Shift+L", "L")
        user.linger(0)
        save("montage.png", ImageQt.fromqpixmap(user.phases.montage.widget.real.grab()).convert("RGB"))
    user.module.cleanup()


def draw_xray_panel(app, folder):
    film = write_png(folder / "drawn.png", chest(1, "bilateral"))
    user = User(app, "PleuraXray")
    with in_thread(CxrApp("", folder, QUIET)) as address:
        user.connect(address)
        user.press("1")
        user.press("S")
    save("xray-panel.png", grabbed(app.window), Image.open(film).convert("RGB").resize((360, 360)))
    user.module.cleanup()


class StockLoader(QUiLoader):
    def createWidget(self, kind, parent=None, name=""):
        if kind in self.availableWidgets() or kind == "Line":
            return super().createWidget(kind, parent, name)
        stand_ins = {"ctkCollapsibleButton": CollapsibleButton, "ctkComboBox": QtWidgets.QComboBox}
        widget = stand_ins.get(kind, QtWidgets.QWidget)()
        widget.setParent(parent)
        widget.setObjectName(name)
        return widget


def draw_stock_panel():
    """From the plugin's own layout file, with the steps numbered."""
    resources = PLUGINS / "MONAILabel" / "Resources"
    form = StockLoader().load(str(resources / "UI" / "MONAILabel.ui"))
    for section in form.findChildren(CollapsibleButton):
        section.setCollapsed(section.title() not in ("Active Learning", "Auto Segmentation"))
    choices = {
        "serverComboBox": "http://127.0.0.1:8000",
        "strategyBox": "next_phase",
        "trainerBox": "retrain",
    }
    for name, text in (choices | {"segmentationModelSelector": "propagation"}).items():
        form.findChild(QtWidgets.QComboBox, name).addItem(text)
    for name, icon in (("fetchServerInfoButton", "refresh-icon.png"), ("uploadImageButton", "upload.svg")):
        form.findChild(QtWidgets.QPushButton, name).setIcon(QtGui.QIcon(str(resources / "Icons" / icon)))
    form.show()
    picture = grabbed(form)
    pen = ImageDraw.Draw(picture)
    steps = ("fetchServerInfoButton", "nextSampleButton", "segmentationButton", "saveLabelButton")
    for number, name in enumerate(steps, 1):
        corner = form.findChild(QtWidgets.QWidget, name).mapTo(form, QtCore.QPoint(4, 11))
        pen.circle((corner.x(), corner.y()), 10, "#b3261e")
        pen.text((corner.x(), corner.y()), str(number), "white", FONT, "mm")
    save("stock-panel.png", picture)


def main():
    name, (seed, phases, curved_spine) = next(iter(DEMO_CHILDREN.items()))
    cycle = breathing_child(
        seed, phases=phases, curved_spine=curved_spine, shape=(160, 160, 35), spacing=(2, 2, 6)
    )
    draw_objects(*cycle[0])
    draw_stock_panel()
    with tempfile.TemporaryDirectory() as home:
        with desktop_slicer(Path(home)) as app:
            draw_xray_panel(app, Path(home, "films"))
        with desktop_slicer(Path(home)) as app:
            draw_cycle_panel(app, Path(home, "scans"), name, cycle)


if __name__ == "__main__":
    main()
