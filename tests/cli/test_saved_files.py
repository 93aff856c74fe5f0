"""Recipes, grids, matrices and tables as people save them: the clean file's result, or a message with the cause."""

import pytest
from api.journeys import run

import perdure
from perdure.data.read import read_inputs
from perdure.experiments.grid_file import cells

RECIPE = '# Für März\nmethod = "lda"\n\n[gate]\ntolerance = 0.05\n'
GRID = 'benchmarks = "fashion-mnist-5"\nrecipes = ["er", "si"]\n\n[vary]\nlr = [0.01, 0.5]\n'
MATRIX = "Précision,T1,T2\nT1,0.9,\nT2,0.5,0.8\n"


def planned(path):
    return [cell.recipe.values() for cell in cells(path)]


@pytest.mark.parametrize(("text", "read"), [(RECIPE, perdure.describe), (GRID, planned)], ids=["recipe", "grid"])
def test_toml_from_notepad_reads_like_the_clean_file(tmp_path, text, read):
    (tmp_path / "clean.toml").write_text(text, encoding="utf-8")
    (tmp_path / "SAVED.TOML").write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert read(tmp_path / "SAVED.TOML") == read(tmp_path / "clean.toml")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_matrix_from_a_european_spreadsheet_reads_like_the_clean_file(tmp_path, encoding):
    saved = "Mean accuracy\n\n" + MATRIX.replace(",", ";").replace(".", ",")
    (tmp_path / "m.csv").write_text(saved, encoding=encoding, newline="\r\n")
    assert perdure.audit(tmp_path / "m.csv").matrix == perdure.audit([[0.9], [0.5, 0.8]]).matrix


def test_comments_above_a_single_column_are_not_inputs(tmp_path):
    (tmp_path / "t.csv").write_text("# Exported on Monday\n# Source: shop\ntext\nhello\n#1 fan\ntext\n")
    source = read_inputs(tmp_path / "t.csv", kind="text")
    assert [record.name for record in source.records()] == ["hello", "#1 fan", "text"]


@pytest.mark.parametrize(
    ("words", "text", "cause"),
    [
        ("describe r.toml", RECIPE.replace("0.05", "0,05"), "That line is 'tolerance = 0,05'"),
        ("describe r.toml", RECIPE.replace('"lda"', "“lda”"), "That line is 'method = “lda”'"),
        ("describe r.toml", RECIPE.replace("= 0", "=\xa00"), r"That line is 'tolerance =\xa00.05'"),
        ("describe r.toml", f"My recipe\n{RECIPE}", "That line is 'My recipe'"),
        ("describe r.toml", RECIPE.replace("lda", "LDA"), "Did you mean 'lda'"),
        ("describe r.toml", RECIPE.replace("[gate]\ntolerance", "[GATE]\nTOLERANCE"), "Did you mean 'gate.tolerance'"),
        ("describe r.toml", "", "r.toml is empty"),
        ("grid g.toml --out out", GRID.replace("recipes", "RECIPES"), "Did you mean 'recipes'"),
        ("grid g.toml --out out", f'preset = "Paper"\n{GRID}', "preset cannot be 'Paper'"),
        ("grid g.toml --out out", 'recipes = "er"', "lacks the key 'benchmarks'"),
        ("audit m.csv", f"{MATRIX}Total,1.4,0.8\n", "a row or a column 'Total'"),
        ("audit m.csv", "after,T1,T2,Avg\nT1,90,10,50\nT2,50,80,65\nAvg,70,45,57\n", "a row or a column 'Avg'"),
        ("audit m.csv", "after,T1,T2,Remarks\nT1,90,,ok\nT2,50,80,ok\n", "Leave out totals, units and remarks"),
        ("audit m.xlsx", "PK\3\4\0", "Save the sheet that holds the matrix as CSV"),
    ],
    ids=range(14),
)
def test_a_slip_is_named(tmp_path, monkeypatch, words, text, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / words.split()[1]).write_text(text, encoding="utf-8")
    ran = run(*words.split())
    assert (ran.status, ran.out, cause in ran.err) == (2, "", True), ran.err
