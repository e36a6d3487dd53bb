"""What `segment` and `propagate` write of own structures, with the shipped model on a simulated child."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from pleura.cli.main import app
from pleura.imaging.formats import read_volume, write_volume
from pleura.imaging.label_files import read_label, write_label
from pleura.imaging.organs import Organ
from pleura.imaging.overlap import dice
from pleura.imaging.structures import HEMIDIAPHRAGMS
from toy_structures import LOBE, add_toy_structures


def run(arguments):
    result = CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_own_structures_are_carried_drafted_and_written_beside_the_flat_maps(tmp_path, monkeypatch, child):
    monkeypatch.chdir(tmp_path)
    (_, first), (_, second) = child[:2]
    for number, (image, _) in enumerate(child[:2]):
        write_volume(image, tmp_path / f"scans/ph{number}.nii.gz")
    (tmp_path / "lab").mkdir()
    add_toy_structures(tmp_path / "lab")
    lobe = first.mask(Organ.LEFT_LUNG)
    seed = replace(first.without({Organ.SPLEEN}), own={LOBE: lobe}, out_of_view=frozenset([Organ.SPLEEN]))
    write_label(seed, tmp_path / "seed.seg.nrrd")

    run("propagate scans --label seed.seg.nrrd --from 0 -o out --model lab")
    carried = read_label(tmp_path / "out/ph1.nii.gz", second.grid)
    assert carried.traced_own == (*HEMIDIAPHRAGMS, LOBE)
    assert dice(carried.mask(LOBE), second.mask(Organ.LEFT_LUNG)) > 0.9
    for own in carried.traced_own:
        written = read_volume(tmp_path / f"out/structures/ph1/{own.key}.nii.gz")
        assert np.array_equal(written.array, carried.mask(own))
    with (tmp_path / "out/summary.csv").open(encoding="utf-8") as file:
        rows = {row["organ"]: row for row in csv.DictReader(file) if row["id"] == "ph0"}
    assert (rows["spleen"]["volume_ml"], rows["spleen"]["flags"]) == ("", "out of view")
    assert float(rows[LOBE.key]["volume_ml"]) == pytest.approx(lobe.sum() * first.grid.voxel_ml, abs=0.01)

    run("segment scans/ph1.nii.gz -o out --model lab")
    names = sorted(file.name for file in (tmp_path / "out/structures/ph1").iterdir())
    assert names == ["left_hemidiaphragm.nii.gz", "right_hemidiaphragm.nii.gz"]
