import importlib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tfp_cpe as cpe
from tfp_cpe.cli.main import main
from tfp_cpe.recipes import mixture
from tfp_cpe.recipes.catalog import RECIPES
from tfp_cpe.recipes.folder import claim
from tfp_cpe.recipes.panels import with_spread_of_seeds
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.panels import Curves, Point

pytestmark = pytest.mark.filterwarnings("ignore:Not converged")

TINY = {"train_size": 16, "test_size": 12, "epochs": 2, "batch_size": 8, "seeds": 1, "num_draws": 3, "lams": [1]}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for index, (x, y) in enumerate(zip(*cpe.data.load("demo", train_size=100).train, strict=True)):
        (folder / str(y)).mkdir(exist_ok=True)
        Image.fromarray(np.uint8(90 * x[::2, ::2, 0] + 73)).save(folder / str(y) / f"{index}.png")
    return folder


def tiny(name, images):
    """The recipe's own paper settings on a few small images, a small network and a few steps."""
    settings = RECIPES[name].paper
    overrides = TINY | {"data": images, "model": "mlp", "training_sets": 5}
    if settings.get("shifted_data"):
        overrides["shifted_data"] = images
    if settings.get("validation_size"):
        overrides["validation_size"] = 8
    return {key: value for key, value in overrides.items() if key in settings}


@pytest.mark.long
@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_runs_end_to_end(name, images, tmp_path):
    folder = cpe.reproduce(name, "paper", out=tmp_path, workers=1, **tiny(name, images))
    assert list(folder.rglob("*.png"))
    assert all(pd.read_csv(table)["posterior"].notna().all() for table in folder.rglob("results.csv"))


@pytest.mark.slow
def test_a_second_run_keeps_finished_panels_and_refuses_other_settings(images, tmp_path):
    settings = tiny("cpe-fig5", images) | {"panels": ["tempered-softmax", "fabricated-augmentation"], "lams": [2]}
    options = {"out": tmp_path, "workers": 1}
    cpe.reproduce("cpe-fig5", "paper", **options, **settings)
    first, second = (cpe.Study(tmp_path / name) for name in settings["panels"])
    rows = pd.concat([first.table, second.table])
    assert rows[["prior_scale", "gamma", "augment"]].to_numpy().tolist() == [[0.1, 3, "none"], [1, 1, "shuffle"]]
    assert rows["learning_rate"].tolist() == pytest.approx([1e-6 * 2 * 16] * 2)

    written = [path.stat().st_mtime_ns for path in tmp_path.rglob("*.posterior")]
    (second.path / "summary.json").unlink()
    cpe.reproduce("cpe-fig5", "paper", **options, **settings)
    assert [path.stat().st_mtime_ns for path in tmp_path.rglob("*.posterior")] == written
    assert cpe.Study(second.path).table["bayes_test"].equals(second.table["bayes_test"])
    with pytest.raises(ValueError, match="whose epochs is 2, not 3"):
        cpe.reproduce("cpe-fig5", "paper", **options, **settings | {"epochs": 3})


@pytest.mark.slow
def test_the_linear_slopes_match_an_independent_run_and_their_closed_forms(tmp_path):
    cpe.reproduce("cpe-fig4", out=tmp_path, lams=[1], test_size=200)
    means, slopes = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("mean_slopes", "slopes"))
    # From another implementation, over 8,000 training sets, each to within 0.002.
    assert (abs(means["mean"] - [0.004, 0.185, -0.044, -0.064]) < 3 * np.hypot(means["stderr"], 0.002)).all()
    assert (abs(slopes["sampled"] - slopes["closed_form"]) < 4.5 * slopes["sampled_se"]).all()


@pytest.mark.parametrize(
    ("name", "settings", "files"),
    [
        ("cpe-fig1", {}, ["fits.png"]),
        ("cpe-fig4", {"num_draws": 50, "training_sets": 5}, ["slopes.png", "slopes.csv", "mean_slopes.csv"]),
    ],
)
def test_a_linear_recipe_writes_its_files_for_a_given_model(name, settings, files, tmp_path):
    models = {"small": {"features": 3, "noise_variance": 1.0, "prior_variance": 2.0}}
    cpe.reproduce(name, out=tmp_path, models=models, lams=[1, 2], test_size=20, **settings)
    assert all((tmp_path / file).stat().st_size > 0 for file in files)
    assert cpe.Study(tmp_path / "model0").table["num_weights"].tolist() == [3, 3]


def test_a_recipe_shares_no_folder_and_overwrites_no_strangers_record(tmp_path):
    record = tmp_path / "recipe.json"
    record.write_text('{"pancakes": 3}')
    with pytest.raises(ValueError, match="already in use"):
        cpe.reproduce("swag-fig1", out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"pancakes": 3}']
    record.unlink()
    with claim(tmp_path, "swag-fig1", "quick", {}), pytest.raises(ValueError, match="Another run is writing"):
        cpe.reproduce("swag-fig1", out=tmp_path)


def test_a_run_that_fails_leaves_the_record_of_the_finished_one(tmp_path):
    with claim(tmp_path, "cpe-fig5", "quick", {"data": "here"}):
        (tmp_path / "panels.png").touch()
    with pytest.raises(KeyboardInterrupt), claim(tmp_path, "cpe-fig5", "quick", {"data": "moved"}):
        raise KeyboardInterrupt
    assert "here" in (tmp_path / "recipe.json").read_text()


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipes_runner_takes_its_settings_at_both_scales(name):
    recipe = RECIPES[name]
    runner = importlib.import_module(f"tfp_cpe.recipes.{recipe.runner}")
    assert recipe.quick.keys() <= recipe.paper.keys()
    assert vars(runner.Settings(**recipe.paper)).items() >= recipe.paper.items()


def test_a_panels_bands_are_the_sd_over_its_seeds():
    point = Point(lam=1, bayes_test=Measured(value=2, low=1.9, high=2.1))
    table = pd.DataFrame({"lam": 1, "seed": [0, 1, 2], "bayes_test": [1.5, 2, 2.5]})
    table[["gibbs_train", "gibbs_test", "d_gibbs_train", "d_gibbs_test", "d_bayes_test"]] = np.nan
    (spread,) = with_spread_of_seeds(Curves(model="mlp", curves=[point]), table).curves
    assert (spread.bayes_test.low, spread.bayes_test.value, spread.bayes_test.high) == (1.5, 2, 2.5)
    assert spread.d_bayes_test is None


def test_the_mixtures_derivatives():
    settings = mixture.Settings(**RECIPES["swag-fig1"].paper | {"power": 0.5})
    x = np.linspace(-1, 2, 30001)
    energy, slope, curvature = mixture._energy(settings, x)
    np.testing.assert_allclose(
        np.gradient([energy, slope], x, axis=1)[:, 1:-1], [slope[1:-1], curvature[1:-1]], atol=0.01
    )


def test_a_dry_run_prints_where_each_setting_is_from_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["reproduce", "cpe-fig11", "--dry-run", "--set", "lams=1,2", "seeds=3"]) == 0
    rows = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {
        "model small-cnn quick, in place of large-cnn (the paper)",
        "batch_size 100 the paper",
        "gamma 3 ours",
    } < rows
    assert "lams 1, 2 you, in place of 0.5, 1, 2, 4, 8 (ours)" in rows
    assert any(row.startswith("On this machine it would take") for row in rows)
    assert not list(tmp_path.iterdir())


def test_the_list_has_every_recipe(capsys):
    assert main(["reproduce"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(RECIPES)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("cpe-fig13", "Did you mean"),
        ("cpe-fig5 --set epoch=3", "Did you mean 'epochs'"),
        ("cpe-fig5 --set epochs", "KEY=VALUE"),
        ("cpe-fig5 --set epochs=many", "must be a number"),
        ("cpe-fig4 --set training_sets=2.5", "must be an integer"),
        ("cpe-fig4 --set lams=-1", "above 0"),
        ("cpe-fig5 --set panels=narrow", "Unknown panel"),
        ("cpe-fig5 --set out=x", "no setting"),
        ("swag-fig1 --out .", "already in use"),
    ],
)
def test_bad_input_gets_one_line(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.txt").touch()
    assert main(f"reproduce {flags}".split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("overrides", "method"),
    [({}, ("sgld", {"max_steps": 128_000})), ({"epochs": 2}, ("sgld", {})), ({"method": "mfvi"}, ("mfvi", {}))],
)
def test_the_converged_panels_give_their_budget_only_to_chains_that_grow(overrides, method, tmp_path, monkeypatch):
    def sweep(*_, method, **__):
        raise StopIteration(method)

    monkeypatch.setattr(cpe, "sweep", sweep)
    with pytest.raises(StopIteration) as called:
        cpe.reproduce("cpe-fig5-converged", out=tmp_path, **overrides)
    assert called.value.value == method
