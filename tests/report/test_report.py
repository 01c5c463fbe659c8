import io
import re
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

import tfp_cpe as cpe
from tests.problems import sweep_reference
from tfp_cpe.report import page, progress
from tfp_cpe.report.figures.curves import draw_curves
from tfp_cpe.report.printing import print_results
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.runs.folder import RunFolder


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    priors = [cpe.priors.Normal(0.3), cpe.priors.Normal(3)]
    return sweep_reference("orthogonal", "exact", prior=priors, out=tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def summary(study):
    return RunFolder(study.path).read_summary()


@pytest.mark.slow
def test_the_figure_draws_the_tables_numbers_in_a_column_for_each_setting(study, summary):
    axes = draw_curves(summary.panels, Figure()).axes
    assert len(axes) == 4
    for index, rows in study.table.groupby("panel"):
        for axis, prefix in zip(axes[2 * index :], ("", "d_"), strict=False):
            assert axis.get_xscale() == "log"
            assert len(axis.collections) == 3
            for line, name in zip(axis.lines, ("gibbs_train", "gibbs_test", "bayes_test"), strict=False):
                np.testing.assert_allclose(line.get_xydata(), rows[["lam", prefix + name]])


@pytest.mark.usefixtures("with_pixels")
def test_a_run_writes_its_figure_as_a_png(tmp_path):
    sweep_reference("orthogonal", "exact", lams=[1], point_fit=False, out=tmp_path)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_models_name_is_not_read_as_markup(summary, capsys):
    summary = summary.replace(panels=[summary.panels[0].replace(model=r"[bold]$\oops$")], contrasts=[])
    draw_curves(summary.panels, Figure()).savefig(io.BytesIO())
    print_results(summary, Terminal())
    assert r"[bold]$\oops$" in capsys.readouterr().out


def test_a_flag_in_a_message_is_set_as_code_and_stays_text(summary):
    said = cpe.Notice("other", text="Pass `--ignore <b>`, or 1 ` <i>.")
    html = page.render(summary.replace(notices=[said]), standalone=True)
    assert "Pass <code>--ignore &lt;b&gt;</code>, or 1 ` &lt;i&gt;." in html


def test_results_end_with_the_verdict_even_on_an_ascii_stream(summary, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True))
    print_results(summary.replace(panels=summary.panels[:1], contrasts=[]), Terminal())
    text = sys.stdout.buffer.getvalue().decode()
    assert re.search(r"\n +1[ |]+1\.471[ |]+1\.572[ |]+1\.524 \+/- ", text)
    assert text.splitlines()[-1].startswith("Verdict: cold. There is a cold posterior effect: raising lambda")


def test_progress_waits_before_it_estimates(capsys, monkeypatch):
    monkeypatch.setattr(progress.time, "monotonic", lambda: 0.0)
    with progress.Progress(Terminal(), "Fits", ["a", "b"]) as bar:
        bar.update(1, 0.1)
        bar.finish(0)
    assert capsys.readouterr().out == "Fits: 1 of 2 done (finished a)\n"


def test_a_notebook_without_widgets_gets_lines_of_progress(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    terminal, lines = Terminal(), []
    terminal.is_jupyter, terminal.say = True, lines.append
    with progress.Progress(terminal, "Fits", ["a"]) as bar:
        bar.finish(0)
    assert lines == ["Fits: 1 of 1 done (finished a)"]


def test_progress_estimates_the_time_remaining(capsys, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    with progress.Progress(Terminal(), "Fits", ["a", "b", "c"]) as bar:
        bar.update(0, 0.5)
        clock[0] = 10
        bar.finish(0)
    assert capsys.readouterr().out == "Fits: 1 of 3 done, about 0:00:40 remaining (finished a)\n"
