"""Own structures and out of view in a studies folder."""

import json
from dataclasses import replace

import pytest

from pleura.errors import PleuraError
from pleura.imaging.formats import write_volume
from pleura.imaging.label_files import write_label
from pleura.imaging.organs import ORGANS, Organ
from pleura.studies.double_readings import DoubleReading, DoubleReadings
from pleura.studies.folder import ConflictError
from pleura.studies.reading_store import ReadingStore
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.structure_removal import remove_structure
from toy_body import toy_image, toy_label
from toy_server import edited
from toy_structures import HEART, LESION, TABLE, add_toy_structures, contents, toy_label_with_own

WHOLE = toy_label_with_own()


@pytest.fixture
def folder(tmp_path):
    write_volume(toy_image(), tmp_path / "scan.nii.gz")
    return Studies(tmp_path)


def save(folder, label, states=State.EDITED, author="first", **options):
    return folder.save_label(folder.phase("scan"), label, states, author=author, **options)


def read(folder):
    again = Studies(folder.path)
    return again.read_label(again.phase("scan"))


def format_of(folder):
    return json.loads((folder.path / "pleura.json").read_text())["format"]


def test_a_folder_of_format_1_is_raised_only_by_what_older_releases_would_drop(folder):
    save(folder, toy_label())
    assert format_of(folder) == 1
    save(folder, replace(toy_label().without({Organ.SPLEEN}), out_of_view=frozenset([Organ.SPLEEN])))
    assert format_of(folder) == 2
    assert read(folder).states[Organ.SPLEEN] is State.OUT_OF_VIEW
    add_toy_structures(folder.path)
    assert contents(folder.read_label(folder.phase("scan"), 1).label) == contents(toy_label())
    assert read(folder).states[HEART] is State.UNTRACED


def test_history_holds_own_structures_even_without_its_records_or_the_table(folder):
    add_toy_structures(folder.path)
    label = replace(WHOLE.without({LESION}), absent=frozenset([LESION]))
    first = save(folder, label, dict.fromkeys(label.traced, State.EDITED) | {HEART: State.ACCEPTED})
    save(folder, toy_label())
    folder.restore(folder.phase("scan"), 1, author="second")
    for lost in ("labels/history/scan/versions.json", "structures.json"):
        (folder.path / lost).unlink()
        assert contents(read(folder).label) == contents(label)
        assert read(folder).states == first.states


def test_a_flat_map_saved_by_another_program_keeps_the_own_structures(folder):
    add_toy_structures(folder.path)
    save(folder, WHOLE)
    for rows in (1, 2):
        write_volume(edited(rows=rows).flat, folder.path / "labels/final/scan.nii.gz")
        for _ in ("found", "recorded"):
            assert contents(read(folder).label) == contents(edited(WHOLE, rows))
            assert read(folder).version.checked == frozenset(TABLE)
            folder.pin(folder.phase("scan"))


def test_a_found_segment_counts_once_its_structure_is_added(folder):
    path = folder.path / "labels/final/scan.seg.nrrd"
    write_label(WHOLE, path)
    header, voxels = path.read_bytes().split(b"\n\n", 1)
    kept = [line for line in header.split(b"\n") if not line.startswith(b"pleura")]
    path.write_bytes(b"\n".join(kept) + b"\n\n" + voxels)
    folder.pin(folder.phase("scan"))
    assert read(folder).label.traced == ORGANS
    add_toy_structures(folder.path)
    assert contents(read(folder).only()) == contents(WHOLE)


def test_a_review_locks_what_it_covered_and_no_structure_added_later(folder):
    save(folder, toy_label(), State.REVIEWED, "reviewer", as_reviewer=True)
    add_toy_structures(folder.path)
    states = dict.fromkeys(ORGANS, State.REVIEWED) | dict.fromkeys(TABLE.own, State.EDITED)
    added = save(folder, WHOLE.without({LESION}), states)
    assert added.is_reviewed
    assert not added.is_approved
    with pytest.raises(ConflictError, match="reviewed by reviewer"):
        save(folder, edited(WHOLE), states | {Organ.LIVER: State.EDITED})
    save(folder, WHOLE, State.REVIEWED, "reviewer", as_reviewer=True)
    with pytest.raises(ConflictError, match="reviewed by reviewer"):
        save(folder, WHOLE.without({HEART}), State.REVIEWED)


def test_a_mark_added_after_a_review_awaits_approval_and_can_be_taken_back(folder):
    save(folder, toy_label(), State.REVIEWED, "reviewer", as_reviewer=True)
    add_toy_structures(folder.path)
    marked, states = replace(toy_label(), absent=frozenset([LESION])), dict.fromkeys(ORGANS, State.REVIEWED)
    save(folder, marked, states)
    assert not read(folder).version.is_approved
    save(folder, WHOLE.only({*ORGANS, LESION}), states | {LESION: State.EDITED})
    assert save(folder, marked, states, "reviewer", as_reviewer=True).is_approved
    with pytest.raises(ConflictError, match="reviewed by reviewer"):
        save(folder, toy_label(), states)


def test_a_structure_is_removed_only_when_no_current_label_uses_it(folder):
    add_toy_structures(folder.path)
    first = replace(WHOLE.only({*ORGANS, HEART}), absent=frozenset([LESION]))
    save(folder, first)
    for name, message in (
        ("heart", "in scan,"),
        ("lesion", "in scan,"),
        ("liver", "seven"),
        ("rib", "not one"),
    ):
        with pytest.raises(PleuraError, match=message):
            remove_structure(folder, name)
    save(folder, first.without({HEART}))
    assert remove_structure(folder, "Heart") == HEART
    assert folder.structures.own == tuple(one for one in TABLE.own if one != HEART)
    assert contents(folder.read_label(folder.phase("scan"), 1).label) == contents(first)
    with pytest.raises(PleuraError, match="no structure heart"):
        folder.restore(folder.phase("scan"), 1, author="first")


def test_readings_and_labels_without_a_record_or_an_image_keep_a_structure(folder):
    add_toy_structures(folder.path)
    write_label(WHOLE.only({HEART}), folder.path / "labels/final/gone.seg.nrrd")
    readings, names = (
        DoubleReadings(folder),
        dict.fromkeys(("image", "reader", "assigned_by", "assigned"), "x"),
    )
    [reading] = readings.add([DoubleReading(subject="scan", start="nothing", model=0, **names)])
    save(ReadingStore(readings, reading), WHOLE.only({HEART}))
    with pytest.raises(PleuraError, match=r"in gone, scan \(reading 1\),"):
        remove_structure(folder, "heart")


@pytest.mark.parametrize("text", ["{", '{"own": [{"key": "../heart"}]}', '{"own": [{"key": "liver"}]}'])
def test_a_damaged_table_is_named(folder, text):
    (folder.path / "structures.json").write_text(text)
    with pytest.raises(PleuraError, match=r"structures\.json is damaged"):
        save(folder, toy_label())
