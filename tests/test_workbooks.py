from datetime import datetime

import openpyxl
import pytest

from pleura.errors import PleuraError
from pleura.table_reading import read_table

HEADER = ["Patient ID", "Child", "Study date"]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def cells(book, tmp_path):
    book.save(tmp_path / "t.XLSX")
    return [list(row.cells.values()) for row in read_table(tmp_path / "t.XLSX", ("patient_id", "child"))]


def test_a_workbook_reads_as_it_looks(tmp_path):
    rows = [["Our children"], [], HEADER, [12345, "c1", datetime(2024, 5, 6)], ["007", None, 20250101.0]]
    book = workbook(notes=[["Ask the office"]], codes=[*rows, ["Total", 2]])
    book["codes"]["A4"].number_format = "0000000"
    book["codes"].merge_cells("B4:B5")
    assert cells(book, tmp_path) == [["0012345", "c1", "2024-05-06"], ["007", "c1", "20250101"]]


def test_two_sheets_that_fit_are_not_guessed_between(tmp_path):
    book = workbook(old=[HEADER, [1, "a"]], new=[HEADER, [1, "b"]])
    with pytest.raises(PleuraError, match="sheets 'old' and 'new'"):
        cells(book, tmp_path)
    book["old"].sheet_state = "hidden"
    assert cells(book, tmp_path) == [["1", "b", ""]]


def test_text_under_a_workbooks_name_is_refused(tmp_path):
    (tmp_path / "t.xlsx").write_text("id\n1\n")
    with pytest.raises(PleuraError, match=r"no \.xlsx workbook"):
        read_table(tmp_path / "t.xlsx", ["id"])


@pytest.mark.parametrize(
    "total",
    [
        "Total,",
        ",TOTAL:",
        "Grand total,12.5",
        "Sum,n = 2",
        "Total,2 films",
        "Total: 2,",
        "Total patients (n=2),1 present / 1 absent",
    ],
)
def test_a_row_of_totals_is_left_out_with_a_word(tmp_path, caplog, total):
    (tmp_path / "t.csv").write_text(f"id,report\n1,Total collapse\nTotal,Clear lungs\n{total}\n")
    assert [row["id"] for row in read_table(tmp_path / "t.csv", ["id"])] == ["1", "Total"]
    assert "line 4 is left out" in caplog.text


def test_a_report_that_starts_with_total_is_data(tmp_path):
    (tmp_path / "t.csv").write_text("report,id\nTotal collapse,1\n")
    assert [row["id"] for row in read_table(tmp_path / "t.csv", ["id"])] == ["1"]
