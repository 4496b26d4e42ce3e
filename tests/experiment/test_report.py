import csv
import io
import statistics

import pytest
from matplotlib import image
from support import pacbayes, read_json, run_folders, small_arguments, sweep_arguments, use_dataset

from pacbayes_jax._methods.pac_bayes import plots
from pacbayes_jax._report import figures, files, formats
from pacbayes_jax._report.latex import latex
from pacbayes_jax._report.spread import Spread
from pacbayes_jax._report.tables import Listing
from pacbayes_jax._runs.sweep.selection import pools
from pacbayes_jax.data import _catalogue as catalogue

pytestmark = pytest.mark.slow

AWKWARD = r"=a|b_ $\frac{$ 5% <i>&"


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("sweep")
    grid = {"prior.scale": "0.02,0.05", "seed": "0,1,2", "data.name": f"digits,{AWKWARD}"}
    with pytest.MonkeyPatch.context() as patch:
        use_dataset(patch, catalogue.load("digits", workdir))
        assert pacbayes(*sweep_arguments(workdir, grid, {"objective": "pb_lambda"})) == 0
    return workdir


def test_the_table_summarises_the_winners_seeds(sweep):
    best = [
        each for each in read_json(sweep / "result.json")["best"] if each["cell"] == {"data.name": "digits"}
    ]
    bounds = [each["certificate"]["bound"] for each in best]
    row, other = rows_of(sweep / "report" / "table.csv")
    assert float(row["bound"]) == pytest.approx(statistics.mean(bounds))
    assert float(row["bound sd"]) == pytest.approx(statistics.stdev(bounds))
    assert [row[name] for name in ("seeds", "runs", "failed", "J", "C")] == ["3", "6", "0", "6", "6"]
    assert other["data.name"] == f"'{AWKWARD}"


def test_one_csv_has_a_row_for_each_run(sweep):
    rows = {row["run"]: row for row in rows_of(sweep / "report" / "runs.csv")}
    assert len(rows) == 12
    for folder in run_folders(sweep):
        alone, row = read_json(folder / "result.json")["certificate"]["bound"], rows[folder.name]
        assert float(row["bound_alone"]) == alone < float(row["bound"])


def test_the_plots_show_the_logged_values(sweep):
    found = pools(*files.read_runs(sweep))
    panels = {panel.get_title(): panel for panel in plots.curves(found).axes}
    assert {"Test error", "KL / n", "Lambda", "Bound, estimated (not a certificate)"} < panels.keys()
    assert list(panels["Lambda"].lines[0].get_xdata()) == [20, 40, 60]
    line = plots.certificate_against_scale(found).axes[0].lines[0]
    assert list(line.get_xdata()) == [0.02, 0.05]
    assert list(line.get_ydata()) == [
        float(row["bound"]) for row in rows_of(sweep / "report/settings.csv")[:2]
    ]
    for name in ("curves", "prior_scale"):
        assert image.imread(sweep / "report" / f"{name}.png").std() > 0
        assert (sweep / "report" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.filterwarnings("error")  # matplotlib warns of a missing glyph, and of a layout that collapses.
@pytest.mark.parametrize("name", [AWKWARD, "病気", "חולה", "/long" * 400 + "/end.csv"], ids=range(4))
def test_a_name_in_a_picture_is_drawn_as_text_inside_it(name):
    figure, [panel] = figures.new_figure(1, legend_lines=1)
    figures.set_plain_title(panel, name)
    figures.place_legend(figure, {name: panel.plot([0, 1])[0]})
    figure.savefig(io.BytesIO(), format="png")
    for text in (panel.title, *figure.legends[0].get_texts()):
        assert text.get_text().replace("\n", "").endswith({"病気": r"\u75c5\u6c17"}.get(name, name[-30:]))
        assert all(figure.bbox.contains(*corner) for corner in text.get_window_extent().corners())


def test_names_stay_text_and_bounds_round_up():
    table = Listing([{"name": f"{AWKWARD}\npb_quad", "bound": Spread(0.12341, 0.01, is_bound=True)}], [])
    assert (
        formats.markdown(table).splitlines()[2]
        == r"| =a\|b\_ \$\\frac{\$ 5% \<i\>\& pb_quad | 0.1235 ± 0.0100 |"
    )
    assert latex(table).splitlines()[6] == (
        r"=a\textbar{}b\_ \$\textbackslash{}frac\{\$ 5\% \textless{}i\textgreater{}\& pb\_quad"
        r" & \begin{tabular}[t]{@{}r@{}}0.1235\\\tiny$\pm$0.0100\end{tabular} \\"
    )


@pytest.mark.parametrize("overrides", [{}, {"objective": "sgd"}, {"objective": "sgd", "prior.fraction": 0.0}])
def test_a_single_run_is_reported_finished_or_not(tmp_path, capsys, overrides):
    assert pacbayes(*small_arguments(tmp_path, overrides)) == 0
    result = read_json(tmp_path / "result.json")
    assert pacbayes("report", f"--workdir={tmp_path}") == 0
    [row] = rows_of(tmp_path / "report" / "table.csv")
    assert row["bound"] == str((result["certificate"] or result["holdout"] or {"bound": ""})["bound"])
    page = (tmp_path / "report" / "certificate.html").read_text(encoding="utf-8")
    assert ("Error at most" in page) == bool(row["bound"]) == ("NO CERTIFICATE" not in page)

    (tmp_path / "result.json").unlink()
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"stage": "tr')
    assert pacbayes("report", f"--workdir={tmp_path}") == 0
    [row] = rows_of(tmp_path / "report" / "table.csv")
    assert (row["bound"], row["pending"]) == ("", "1")
    assert "curves.png" in capsys.readouterr().out


def test_a_folder_with_nothing_to_report_is_bad_input(tmp_path, capsys):
    assert pacbayes("report", f"--workdir={tmp_path}/absent") == 2
    assert "neither a run nor a sweep" in capsys.readouterr().err
    assert not (tmp_path / "absent").exists()
