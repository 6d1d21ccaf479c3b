from tests.scans import built, write_brains


def test_other_columns_are_named_as_unused(source, out, tmp_path):
    write_brains(source, 2)
    (splits := tmp_path / "splits.csv").write_text("case,Patient ID,split\ncase0,p,train\ncase1,p,test\n")
    (warning,) = built(source, out, splits=splits).warnings
    assert (warning.kind, "Patient ID" in warning.message) == ("splits_columns", True)
