from pathlib import Path

import pytest

from groundshift import GroundshiftError
from groundshift.models.catalogue import network_settings
from groundshift.training.recipe import LossWeights, load_recipe


def test_the_papers_recipe():
    recipe = load_recipe("paper")
    assert (recipe.epochs, recipe.learning_rate, recipe.weight_decay, recipe.crop) == (150, 1e-4, 0.05, 512)
    assert recipe.loss == LossWeights(focal=0.4, dice=0.3, lovasz=0.3)
    assert "dinov3" in recipe.network["backbone"] and not recipe.network["detail"]
    assert load_recipe("paper", backbone="dinov2-base").network["backbone"] == "dinov2-base"


def test_mscanets_paper_recipe():
    recipe = load_recipe("paper", "mscanet")
    assert (recipe.epochs, recipe.augment.rotate, recipe.augment.rare_crops) == (200, 45, 0)
    assert recipe.loss == load_recipe(model="mscanet").loss != load_recipe().loss


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("benchmarks/recipes/*")), ids=lambda path: path.stem
)
def test_the_recipes_of_the_published_results_load(path):
    assert path.stem.startswith(load_recipe(path).model)


def test_a_file_changes_only_what_it_names(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(b'\xef\xbb\xbfBatch-Size = "3"\r\n[Loss]\r\ndice = 1\r\n[network]\r\nmlha = false\r\n')
    recipe, default = load_recipe(path), load_recipe()
    assert (recipe.batch_size, recipe.loss) == (3, LossWeights(dice=1))
    assert (recipe.augment, recipe.network) == (default.augment, default.network | {"mlha": False})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 0.1", "learning_rat: no such setting"),
        ("[augment]\nflip = true", "augment.flip: no such setting"),
        ("batch_size = 0", "batch_size"),
        ("weight_decay = inf", "weight_decay"),
        ("learning_rate = 0,001", "line 1"),
        ("[loss]\ndice = 0", "at least one weight"),
        ("[network]\nthirdpath = false", "no setting 'thirdpath'"),
        ("[network]\nwidth = 7", "width"),
        ('model = "unet"', "no model called 'unet'"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(GroundshiftError, match=message):
        load_recipe(tmp_path / "mine.toml")


def test_american_spellings_and_capitals_mean_the_same(tmp_path):
    (tmp_path / "ours.toml").write_text('optimiser = "muon"\n[augment]\ncolour = 0.4\n[network]\npcm = "after"')
    (tmp_path / "typed.toml").write_text('Optimizer = "Muon"\n[augment]\ncolor = 0.4\n[network]\nPCM = "After"')
    ours, typed = (load_recipe(tmp_path / f"{name}.toml", "mscanet") for name in ("ours", "typed"))
    assert (typed.optimiser, typed.augment) == ("muon", ours.augment)
    assert network_settings("mscanet", typed.network) == network_settings("mscanet", ours.network)
