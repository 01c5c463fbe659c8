"""The commands on a user's own files."""

import html.parser
import io
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

import tfp_cpe as cpe
from tests.problems import linear_model, run_python
from tfp_cpe.cli.main import main

QUICK = "--lambda 1 --epochs 5 --draws 3 --workers 1 --no-point-fit"
HOSTILE = "=1+<script>alert(1)</script>"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(50, 10, 80), "b": rng.choice(["x", "y"], 80)})
    table.assign(y=3 * table["a"] + rng.normal(size=80)).to_csv("line.csv", sep=";", decimal=",", index=False)
    table.assign(y=np.where(table["a"] > 57, HOSTILE, "low")).to_csv("kinds.csv", index=False)


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


@pytest.mark.slow
@pytest.mark.usefixtures("rough_noise_scale")
def test_a_table_goes_to_a_report_and_to_intervals_in_its_own_units(capsys):
    assert (
        main(["tune", "--data", "line.csv", "--target", "Y", "--model", "linear", "--method", "exact", "--out", "run"])
        == 0
    )
    assert main(["predict", "run", "--data", "line.csv", "--out", "new.csv", "--level", "0.9"]) == 0
    assert "the best on validation data" in capsys.readouterr().err
    y, predicted = pd.read_csv("line.csv", sep=";", decimal=",")["y"], pd.read_csv("new.csv")
    assert predicted["example"].tolist() == list(range(2, 82))
    assert abs(y.between(predicted["low"], predicted["high"]).mean() - 0.9) < 4 * np.sqrt(0.9 * 0.1 / 80)
    np.testing.assert_allclose(
        predicted["high"] - predicted["low"], 2 * stats.norm.ppf(0.95) * predicted["total_sd"], 1e-4
    )
    assert main(["predict", "run", "--data", "line.csv", "--out", "new.csv"]) == 2


@pytest.mark.slow
@pytest.mark.usefixtures("with_pixels")
def test_users_text_stays_text_in_the_report_and_the_predictions(capsys):
    command = f"sweep --data kinds.csv --target y --model linear --method laplace {QUICK} --out run"
    assert main(command.split()) == 0
    first = Path("run/report.html").read_text(encoding="utf-8")
    page = Page(first)
    assert "script" not in page.tags | Page(cpe.Study("run")._repr_html_()).tags
    assert all(text in page.text for text in (HOSTILE, f"tfp-cpe {command}", "Verdict: inconclusive", "Calibration"))
    assert [link[:22] for link in page.links] == ["data:image/png;base64,"] * 3
    Path("run/report.html").unlink()
    assert main(["report", "run"]) == 0
    assert Path("run/report.html").read_text(encoding="utf-8") == first

    capsys.readouterr()
    assert main(["predict", "run", "--data", "kinds.csv"]) == 0
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert set(predicted["prediction"]) == {f"'{HOSTILE}", "low"}
    np.testing.assert_allclose(predicted["total"], stats.entropy(predicted[[f"p({HOSTILE})", "p(low)"]], axis=1), 1e-5)


@pytest.mark.parametrize(("flag", "kind"), [("--warm-start", "Pretrained"), ("--no-warm-start", "FanIn")])
def test_a_scale_alone_widens_the_prior_that_fit_would_take(monkeypatch, flag, kind):
    priors = []

    def record_the_prior(prior, **others):
        priors.append(prior)
        raise cpe.InputError("That is far enough.")

    monkeypatch.setattr(cpe, "fit", record_the_prior)
    linear_model(1).save("net.keras")
    main(f"fit --data line.csv --test-data line.csv --target y --model net.keras {flag} --prior-scale 0.5".split())
    assert [(type(prior).__name__, prior.scale) for prior in priors] == [(kind, 0.5)]


def test_a_model_comes_from_a_file_or_from_a_function(capsys):
    Path("own_net.py").write_text(
        "import keras\n"
        "class Double(keras.layers.Layer):\n    def call(self, x): return 2 * x\n"
        "def make(shape, outputs): return keras.Sequential([keras.Input(shape), Double(), keras.layers.Dense(outputs)])"
    )
    flags = "--data line.csv --target y --method exact --noise-scale 1 --lambda 1 --no-point-fit"
    assert main(f"sweep {flags} --model own_net:make --out made".split()) == 0
    assert main(["predict", "made", "--data", "line.csv"]) == 2
    assert "needs 'Double'" in capsys.readouterr().err
    assert main(["predict", "made", "--data", "line.csv", "--import", "own_net.py"]) == 0

    linear_model(1, kernel_initializer=keras.initializers.Constant(7.0)).save("net.keras")
    warm = "--warm-start --centre-prior --prior-scale 1e-6 --validation-data line.csv --test-data line.csv"
    assert main(f"sweep {flags} --ignore b --model net.keras {warm} --out warm".split()) == 0
    assert cpe.Study("warm").posterior().predict({"a": [10.0]}).mean.item() == pytest.approx(70, rel=1e-5)


def test_images_are_predicted_from_their_files(capsys):
    for index in range(20):
        Path(f"pets/{'cat' if index % 2 else 'dog'}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (3, 3), 200 * (index % 2) + index).save(f"pets/{'cat' if index % 2 else 'dog'}/{index}.png")
    assert main(f"sweep --data pets --model linear --method sgd {QUICK} --epochs 30 --out run".split()) == 0
    capsys.readouterr()
    assert main(["predict", "run", "--data", "pets"]) == 0
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert (predicted["example"].str[:3] == predicted["prediction"]).all()
    with pytest.raises(ValueError, match="scaled already"):
        cpe.Study("run").posterior().predict(cpe.data.load("pets").test[0])


def write_arrays(lam):
    """Problem B's exact posterior, tested at (1, 1), where dB/dλ = −0.077948."""
    standard = stats.norm.ppf((np.random.default_rng(0).permutation(4000) + 0.5) / 4000)
    w = 5 * lam / (1 + 5 * lam) + standard / np.sqrt(1 + 5 * lam)
    log_p = stats.norm.logpdf([1, 2], w[:, None] * [1, 2])
    np.savez(f"{lam}.npz", train=log_p, test=log_p[:, [0, 0]], lam=lam)
    return Path(f"{lam}.npz").absolute()


@pytest.mark.slow
def test_diagnose_gives_the_verdict_without_tensorflow(tmp_path):
    code = """
        import sys
        from tfp_cpe.cli.main import main
        print(main(["diagnose", *sys.argv[1:]]), sorted({"tensorflow", "keras"} & set(sys.modules)))
    """
    printed = run_python(code, *map(write_arrays, (1.1, 1, 1 / 1.1)), "--out", tmp_path / "run")
    assert printed.endswith("0 []")
    study = cpe.Study("run")
    assert study.verdict == "cold"
    assert study.table["d_bayes_test"][1] == pytest.approx(-0.077948, abs=4 * study.table["d_bayes_test_se"][1])
    assert "Verdict: cold" in Page(Path("run/report.html").read_text(encoding="utf-8")).text


def test_diagnose_with_one_lambda_says_what_its_slope_assumes(capsys):
    assert main(["diagnose", str(write_arrays(1))]) == 0
    printed = capsys.readouterr().out
    assert "assume that the draws come from the exact tempered posterior" in printed
    assert "-0.078" in printed or "-0.077" in printed
    assert "Verdict: inconclusive" in printed
    np.savez("turned.npz", train=-np.ones((9, 4)), test=-np.ones((5, 4)))
    assert [main(["diagnose", *files]) for files in (["turned.npz"], ["1.npz", "turned.npz"])] == [2, 2]
    first, second = capsys.readouterr().err.splitlines()
    assert "under the same draws" in first
    assert "It has no `lam`" in second
