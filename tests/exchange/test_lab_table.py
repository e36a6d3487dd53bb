import openpyxl
import pytest

from pleura.errors import PleuraError
from pleura.exchange.lab_table import LabTable

PEOPLE = {"c1_v2": "c1", "c1_v10": "c1", "007": "007"}


def joined(tmp_path, text, people=PEOPLE):
    (tmp_path / "lab.csv").write_text(text, encoding="utf-8")
    return LabTable(tmp_path / "lab.csv", people)


def test_rows_name_a_subject_a_person_or_a_visit(tmp_path):
    lab = joined(tmp_path, "ID,Visit,Sex,Age (months)\nC1,,girl,\nc1,2,,78\nc1_v10,,,n/a\n7,,M,12\nc9,,F,\n")
    assert [(lab.of(s).sex, lab.of(s).age_years) for s in PEOPLE] == [("F", 6.5), ("F", None), ("M", 1)]
    assert [note.rpartition(", ")[2] for note in lab.notes] == ["line 6: 'c9' matches no subject."]


def test_a_workbook_reads_like_text(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Children"], [], ["Subject", "Age", "Group"], [7, 6.5, "control"]):
        book.active.append(row)
    book.save(tmp_path / "lab.xlsx")
    lab = LabTable(tmp_path / "lab.xlsx", PEOPLE)
    assert (lab.of("007").age_years, lab.of("007").group) == (6.5, "control")
    assert lab.notes == ["lab.xlsx has no row for c1_v2, c1_v10."]


def test_decimal_commas_become_points_unless_they_may_be_something_else(tmp_path):
    lab = joined(tmp_path, "id;cobb;height;cost;levels\nc1;-9,5;1,125;1,250;3,4\n7;12;1,2;300;3,4,5\n")
    assert lab.of("c1_v2").cells == {"cobb": "-9.5", "height": "1.125", "cost": "1,250", "levels": "3,4"}


def test_a_visit_that_was_copied_in_joins_one_that_was_imported(tmp_path):
    people = {"c1_pre": "c1", "c1_post": "c1_post", "c1_b_post": "c1_b"}
    lab = joined(tmp_path, "person,visit\nC1,Pre\nC1,Post\n", people)
    assert lab.people == people | {"c1_post": "c1"}
    assert lab.visit_numbers()["c1_post"] == 2


def test_visits_go_by_date_then_age_then_name(tmp_path):
    assert LabTable(None, PEOPLE).visit_numbers() == {"c1_v2": 1, "c1_v10": 2, "007": 1}
    for text in ("subject,age\nc1_v2,9\nc1_v10,8\n", "subject,date\nc1_v2,2024-03-01\nc1_v10,2023-12-01\n"):
        assert joined(tmp_path, text).visit_numbers()["c1_v10"] == 1


def test_the_table_can_say_which_subjects_are_one_person(tmp_path):
    lab = joined(tmp_path, "subject,person,visit\nx,Kid,post\ny,kid,pre\n", {"x": "x", "y": "y"})
    assert (lab.people, lab.visit_numbers()) == ({"x": "Kid", "y": "Kid"}, {"y": 1, "x": 2})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject,age\n007,seven\n", "line 2: age is 'seven'"),
        ("subject,sex\n007,1\n", "Write F or M"),
        ("subject,sex\nc1,F\nc1_v2,M\n", "line 3: sex is 'M', but .*line 2 says 'F'"),
        ("subject,end_expiration_phase\n007,1\n", "give both"),
        ("name,age\n007,7\n", "no header row"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(tmp_path, text, message):
    with pytest.raises(PleuraError, match=message):
        joined(tmp_path, text)


def test_a_date_that_could_be_misread_is_named_and_orders_nothing(tmp_path):
    lab = joined(tmp_path, "subject,date\nc1_v2,01/03/2024\nc1_v10,02/01/2024\n007,\n")
    assert lab.visit_numbers()["c1_v2"] == 1
    assert "'01/03/2024' of c1_v2 does not order" in lab.notes[0]


def test_a_subject_that_is_named_like_its_person_keeps_its_own_row(tmp_path):
    lab = joined(tmp_path, "subject,age\nc1,6\nc1_later,8\n", {"c1": "c1", "c1_later": "c1"})
    assert [lab.of(subject).age_years for subject in ("c1", "c1_later")] == [6, 8]
