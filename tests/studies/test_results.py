from concurrent.futures import ThreadPoolExecutor

import pytest

from pleura.errors import PleuraError
from pleura.studies.results import ResultFolder, ResultSource

COLUMNS = ("id", "value")


def test_of_two_images_at_once_one_gets_the_name(tmp_path):
    result = tmp_path / "out" / "a.txt"

    def write(text):
        (tmp_path / text).write_text(text)
        try:
            with ResultFolder(tmp_path / "out").writing(ResultSource.of([tmp_path / text]), result):
                result.write_text(text)
        except PleuraError:
            return None
        return text

    with ThreadPoolExecutor(4) as pool:
        assert list(filter(None, pool.map(write, "wxyz"))) == [result.read_text()]


def test_a_table_keeps_numbers_text_and_a_users_column(tmp_path):
    folder, table = ResultFolder(tmp_path), tmp_path / "t.csv"
    folder.update_table("t.csv", COLUMNS, [{"id": "=007", "value": -1.5}, {"id": "b", "value": 1}], ["value"])
    assert table.read_text().splitlines() == ["id,value", "'=007,-1.5", "b,1"]
    table.write_text("ID;Value;note\n'=007;-1.5;seen\nb;1;\n")
    folder.update_table("t.csv", COLUMNS, [{"id": "b", "value": 2}], ["value"])
    assert table.read_text().splitlines() == ["id,value,note", "'=007,-1.5,seen", "b,2,"]


@pytest.mark.parametrize("content", ["", "someone,else\n1,2\n"])
def test_another_table_of_that_name_is_moved_aside(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    ResultFolder(tmp_path).update_table("t.csv", COLUMNS, [{"id": "a", "value": 1}], ["value"])
    assert (tmp_path / "replaced/1/t.csv").read_text() == content
