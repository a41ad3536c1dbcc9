import csv
import io

from cx_pipeline.cli.options import Format
from cx_pipeline.cli.output import print_rows


def test_a_line_break_of_any_kind_stays_in_its_csv_cell(capsys):
    rows = [["a\rb", "c"], ["x\r=1+1", "y\r\n"], ["z\n", "w\r"]]
    print_rows(rows[0], rows[1:], Format.CSV)
    out = capsys.readouterr().out
    assert list(csv.reader(io.StringIO(out, newline=""))) == rows
    assert out.startswith('"a\rb",c\n')
