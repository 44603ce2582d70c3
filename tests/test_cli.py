import pytest
from helpers import run_python

import groundshift
from groundshift.example.town import CLASSES


def test_help_imports_nothing_heavy():
    code = """
import contextlib, sys
from groundshift.cli.main import main
with contextlib.suppress(SystemExit):
    main()
print(sorted(sys.modules.keys() & {"torch", "numpy", "rasterio", "matplotlib", "pydantic"}))
"""
    output = run_python(code, "--help")
    assert "detect" in output and output.endswith("[]\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train absent -o run", "absent is not a folder"),
        ("train . -o run --epochs 1 --minutes 1", "not both"),
        ("train . -o run --minutes 0", "above 0"),
        ("train . -o run --model unet", "Choose from: tripath-dino"),
        ("train . -o run --recipe best", "no recipe 'best'"),
        ("detect a.tif b.tif -o out --spectral --labels c.gpkg", "Leave out one"),
        ("detect a.tif b.tif -o out --labels c.gpkg", "c.gpkg does not exist"),
        ("export . -o model.pt", "ends in .onnx"),
        ("review .", "no finished result"),
        ("evaluate absent .", "holds no trained model"),
        ("score [red]a.png b.png", "[red]a.png does not exist"),
        ("detect a.tif b.tif -o out --model . --min-area -1", "square metres"),
    ],
)
def test_mistakes_exit_with_2_and_write_nothing(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    finished = cli(*arguments.split())
    assert (finished.code, finished.out) == (2, "")
    assert message in finished.err
    assert not list(tmp_path.iterdir())


def test_the_demo_maps_its_town_from_inputs_that_it_leaves(tmp_path):
    result = groundshift.demo(tmp_path)
    assert result.classes == list(CLASSES) and result.read_change().shape == (768, 768)
    assert groundshift.score(tmp_path / "change.tif", tmp_path / "truth.tif").fscd > 0.7
    inputs = {"before": tmp_path / "before.tif", "after": tmp_path / "after.tif", "labels": tmp_path / "labels.gpkg"}
    assert groundshift.detect(**inputs, output=tmp_path).summary == result.summary
    assert (tmp_path / "overview.png").is_file()


def test_the_demo_keeps_out_of_a_users_folder(tmp_path, cli):
    (tmp_path / "before.tif").write_text("mine")
    assert cli("demo", "-o", tmp_path).code == 2
    assert (tmp_path / "before.tif").read_text() == "mine"
