"""A folder of films and their reads, through what befalls folders: copies, renames, damage and full disks."""

import errno
import os
import shutil

import numpy as np
import openpyxl
import pytest

from cxr_films import chest, write_dicom, write_png
from pleura.cxr import reading as reading_module
from pleura.cxr.classifier import Classifier
from pleura.cxr.labels import Answer, Read
from pleura.cxr.picture_check import FilmPose, PictureCheck
from pleura.cxr.preprocessing import read_film
from pleura.cxr.reading import BlindedReading
from pleura.cxr.reads import adjudicated, reads_in_folder
from pleura.cxr.settings import Method
from pleura.errors import PleuraError
from pleura.studies.folder import ConflictError, StudiesFolder


@pytest.fixture
def studies(tmp_path, monkeypatch):
    monkeypatch.setattr(Classifier, "classify", lambda self, films: np.array([(0.7, 0.2, 0.1)]))
    for seed, name in enumerate("ab"):
        write_png(tmp_path / "films" / f"{name}.png", chest(seed, "right", (300, 200)))
    return tmp_path / "films"


def opened(studies):
    return BlindedReading(StudiesFolder(studies))


def own_reads(reading, reader="ann"):
    return {reading.collection.get(row["id"]).path.name: row["read"] for row in reading.worklist(reader)}


def test_reads_belong_to_pixels_not_to_files(studies):
    reading = opened(studies)
    for image in "ab":
        reading.give(image, "ann", Read.LEFT)
    os.utime(studies / "a.png", (1, 1))
    write_png(studies / "b.png", chest(9))
    images, problems = reads_in_folder(reading.folder)
    assert [example.path.name for example, _ in images] == ["a.png"]
    assert "withheld" in problems[0]
    assert adjudicated(images) == []


def test_a_copy_without_the_private_folder_keeps_every_read(studies, tmp_path):
    for seed in (3, 4):
        write_dicom(studies / f"{seed}.dcm", chest(seed) * 4095, PatientID="MRN77")
    reading = opened(studies)
    first, second, *_ = reading.collection.images
    reading.give(first, "ann", Read.LEFT)
    reading.answers(first, "ann")
    reading.give(second, "ann", Read.ABSENT)
    reading.give("a", "ann", Read.RIGHT)

    shutil.copytree(studies, tmp_path / "copy", ignore=shutil.ignore_patterns(".pleura"))
    (tmp_path / "copy" / "a.png").rename(tmp_path / "copy" / "c.png")
    assert len(reads_in_folder(StudiesFolder(tmp_path / "copy"))[0]) == 3
    copy = opened(tmp_path / "copy")
    assert first not in copy.collection.images
    first, second, *_ = copy.collection.images
    with pytest.raises(ConflictError, match="final"):
        copy.give(first, "ann", Read.RIGHT)
    copy.give(second, "ann", Read.BILATERAL)
    expected = {"3.dcm": "left", "4.dcm": "bilateral", "b.png": None, "c.png": "right"}
    assert own_reads(copy) == expected and copy.problems() == []
    assert [image.id for image in copy.queue("ann")] == ["b"]

    # The key turns up again, and the read that was given without it still counts.
    shutil.copy(studies / ".pleura" / "pseudonyms.key", tmp_path / "copy" / ".pleura")
    assert own_reads(opened(tmp_path / "copy")) == expected


def test_reads_whose_image_is_gone_are_listed(studies):
    reading = opened(studies)
    reading.give("a", "ann", Read.LEFT)
    (studies / "a.png").unlink()
    assert own_reads(reading) == {"b.png": None}
    assert reading.problems() == reads_in_folder(reading.folder)[1] != []


def test_no_problem_names_a_dicom_file(studies):
    folder, pixels = studies / "Jane Quill", chest() * 4095
    write_dicom(folder / "side.dcm", pixels, SeriesDescription="Quill lateral")
    write_dicom(folder / "knee.png", pixels, BodyPartExamined="KNEE QUILL")
    write_dicom(folder / "cut.dcm", pixels, PixelData=b"12")
    shutil.copy(write_dicom(folder / "twice", pixels), folder / "again")
    (folder / "empty.dcm").touch()
    (folder / "link.dcm").symlink_to(folder / "gone")
    (studies / "patients.csv").write_text("file,patient\nJane Quill/old.dcm,Quill\n")
    reading = opened(studies)
    assert [image.id for image in reading.queue("ann")] == ["a", "b"]
    problems = reading.problems()
    assert len(problems) == 7 and "quill" not in " ".join([*problems, *reading.collection.images]).lower()


def test_ids_patients_and_problems(studies):
    for name in ("1", "2"):
        write_dicom(studies / "Jane Quill" / name, chest() * 4095, PatientID="MRN77")
    write_dicom(studies / "side.dcm", chest() * 4095, ViewPosition="LL")
    write_png(studies / "A.jpg", chest())
    (studies / "patients.csv").write_text("file,patient\nb.png,lab-1\n")
    reading = opened(studies)
    images = reading.collection.images
    dicom = [image for image in images.values() if image.id.startswith("xr-")]
    assert len(images) == 3 and images["b"].patient == "lab-1"
    assert dicom[0].patient == dicom[1].patient and "MRN77" not in dicom[0].patient
    assert "lateral" in reading.problems()[0] and "one id" in reading.problems()[1]


def test_the_table_of_patients_as_people_save_it(studies):
    for name in ("1", "2"):
        write_dicom(studies / name, chest() * 4095, PatientID="MRN77")
    book = openpyxl.Workbook()
    for row in [("File", "Patient"), (".\\A.PNG", 7), ("c.png", 8), ("1", "x"), ("b.png", 1), ("b.png", 2)]:
        book.active.append(row)
    book.save(studies / "Patients.xlsx")
    reading = opened(studies)
    patients = {image.path.name: image.patient for image in reading.usable()}
    assert patients == {"1": "x", "2": "x", "a.png": "7", "b.png": ""}
    conflict, unmatched = reading.problems()
    assert "6: another row" in conflict and "3: no image has this path" in unmatched


def test_a_full_disk_drops_no_film_from_the_queue(studies, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    reading = opened(studies)
    reading.give("a", "bo", Read.LEFT)
    os.utime(studies / "a.png", (1, 1))
    monkeypatch.setattr("pleura.cxr.reads.write_json", full)
    assert [image.id for image in reading.queue("ann")] == ["a", "b"]
    assert reading.problems() == [] and own_reads(reading, "bo")["a.png"] == "left"


def test_a_film_that_could_not_be_read_is_tried_again(studies, monkeypatch):
    def away(path):
        raise PleuraError("The file cannot be opened: Stale file handle.")

    reading = opened(studies)
    with monkeypatch.context() as patch:
        patch.setattr(reading_module, "read_radiograph", away)
        assert reading.queue("ann") == [] and len(reading.problems()) == 2
    monkeypatch.setattr(reading_module, "_RETRY_SECONDS", 0)
    assert len(reading.queue("ann")) == 2 and reading.problems() == []


@pytest.mark.parametrize("content", [b"", b"[1]", b'{"digest": 3, "probabilities": [1]}', b"\xff\x00"])
def test_no_damaged_side_file_costs_a_read(studies, content):
    write_dicom(studies / "c.dcm", chest(5) * 4095)
    reading = opened(studies)
    for image in reading.queue("ann"):
        reading.give(image.id, "ann", Read.LEFT)
        os.utime(image.path, (1, 1))
    reading.queue("bo")
    (studies / "models" / "cxr").mkdir(parents=True)
    side_files = [*studies.glob(".pleura/cache/*/*"), studies / ".pleura" / "pseudonyms.key"]
    for path in (*side_files, studies / "patients.csv", studies / "models" / "cxr" / "current.json"):
        path.write_bytes(content)
    again = opened(studies)
    assert set(own_reads(again).values()) == {"left"} and len(again.queue("bo")) == 3
    assert again.answers("a", "ann")["label"] == "absent"
    assert [problem.split(":")[0] for problem in again.problems()] == ["patients.csv is not used"]


def test_reading_goes_on_without_a_model(studies):
    (studies / "models" / "cxr" / "v0001").mkdir(parents=True)
    (studies / "models" / "cxr" / "current.json").write_text('{"version": 1}')
    reading = opened(studies)
    assert len(reading.queue("ann")) == 2 and "not being scored" in reading.problems()[0]
    reading.give("a", "ann", Read.LEFT)
    with pytest.raises(PleuraError, match="v0001"):
        reading.answers("a", "ann")
    reading.give("a", "ann", Read.RIGHT)


@pytest.mark.parametrize("content", ["", '{"reads": [{"reader": "bo"}]}'])
def test_a_damaged_file_of_reads_is_listed_and_never_overwritten(studies, content):
    reading = opened(studies)
    reading.give("a", "ann", Read.LEFT)
    file = studies / "reads" / "a.json"
    whole = file.read_text()
    file.write_text(content)
    assert own_reads(reading) == {"b.png": None} and "reads/a.json" in reading.problems()[0]
    with pytest.raises(PleuraError, match="damaged"):
        reading.give("a", "bo", Read.LEFT)
    assert file.read_text() == content
    file.write_text(whole)
    assert own_reads(reading)["a.png"] == "left"


def test_a_refused_picture_can_still_be_read_but_gets_no_answer(studies):
    write_png(studies / "0.png", np.random.default_rng(0).random((99, 99)))
    reading = opened(studies)
    assert [image.id for image in reading.queue("ann")] == ["a", "b", "0"]
    assert "0 has no answer" in reading.problems()[0]
    reading.give("0", "ann", Read.EQUIVOCAL)
    with pytest.raises(PleuraError, match="other than a chest"):
        reading.answers("0", "ann")


def test_evidence_lies_over_a_turned_picture_as_it_is_stored(studies, monkeypatch):
    write_png(studies / "c.png", np.rot90(chest(0, "right")))
    monkeypatch.setattr(PictureCheck, "pose_of", lambda self, film: FilmPose(quarter_turns=1))
    monkeypatch.setattr(reading_module, "saliency", lambda classifier, film, *_: film / 255)
    reading = opened(studies)
    reading.give("c", "ann", Read.RIGHT)
    evidence = reading.evidence("c", "ann", Method.GRADCAM, Answer.PRESENT).array[..., 0].T
    np.testing.assert_allclose(evidence, read_film(studies / "c.png") / 255, atol=0.01)
