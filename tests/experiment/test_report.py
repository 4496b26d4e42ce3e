import csv
import io
import statistics
from pathlib import Path

import pytest
from matplotlib import image
from support import pacbayes, read_json, run_folders, small_arguments, sweep_arguments, use_dataset

from pacbayes_jax._report import figures, files, formats, kernel_plots, network_plots, printout, tables
from pacbayes_jax._report.latex import latex
from pacbayes_jax._report.spread import Spread
from pacbayes_jax._report.tables import Listing
from pacbayes_jax._runs.sweep.selection import pools
from pacbayes_jax.data import _catalogue as catalogue

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parent / "format_1"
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
    panels = {panel.get_title(): panel for panel in network_plots.curves(found).axes}
    assert {"Test error", "KL / n", "Lambda", "Bound, estimated (not a certificate)"} < panels.keys()
    assert list(panels["Lambda"].lines[0].get_xdata()) == [20, 40, 60]
    panels, rows = network_plots.against_scale(found).axes, rows_of(sweep / "report/settings.csv")
    for task, own in enumerate((rows[:2], rows[2:])):
        best = min(own, key=lambda row: float(row["bound"]))
        assert panels[3 * task].get_xlabel().endswith(f":\nPrior scale {best['prior.scale']}")
        for panel, column in zip(panels[3 * task :], ("bound", "stochastic test error", "KL"), strict=False):
            line, star = (each.get_xydata().tolist() for each in panel.lines)
            assert line == [[float(row["prior.scale"]), float(row[column])] for row in own]
            assert star == [[float(best["prior.scale"]), float(best[column])]]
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


def test_a_figure_that_the_first_row_lacks_still_gets_both_its_columns():
    table = tables.listing([{"name": "pending"}, {"name": "finished", "bits": Spread(3.0, 1.0)}], [])
    lines = formats.comma_separated(table).splitlines()
    assert lines == ["name,bits,bits sd", "pending,,", "finished,3.0,1.0"]


def copies(source, grid):
    """Gives a stored run each of these fields in turn, as the runs of one sweep."""
    (model, *_), _ = files.read_runs(FIXTURES / source)
    return [model._replace(id=f"run{i}", fields=model.fields | fields) for i, fields in enumerate(grid)]


def heading_of(figure):
    return " ".join(figure.get_suptitle().split())


def test_a_plot_of_some_settings_says_which():
    grid = [{"prior.scale": scale, "train.momentum": i / 20} for i in range(12) for scale in (0.01, 0.02)]
    found = pools(copies("finished", grid), [])
    curves, scales = network_plots.curves(found), network_plots.against_scale(found)
    assert heading_of(curves).startswith("Only 1 of the sweep's 24 settings are shown: the winners")
    assert [text.get_text() for text in curves.legends[0].texts] == ["Prior scale 0.01, momentum 0"]
    assert heading_of(scales).startswith("Only 20 of the sweep's 24 settings are shown: each task's winner")
    assert len(scales.legends[0].texts) == 10

    found = pools(copies("finished", grid[:4]), [])
    assert heading_of(network_plots.curves(found)) == heading_of(network_plots.against_scale(found)) == ""


def test_a_function_space_plot_of_the_cells_winners_says_so():
    grid = [{"kernel.depth": depth, "kernel.sigma_w": sigma} for depth in (1, 2) for sigma in (1.0, 2.0)]
    runs = copies("gp_sweep", grid)
    heading = heading_of(kernel_plots.against(pools(runs, ["kernel.depth"]), "depth"))
    assert heading.startswith("Only 2 of the sweep's 4 settings are shown: the winners of the cells")
    assert heading_of(kernel_plots.against(pools(runs, []), "depth")) == ""


@pytest.mark.parametrize("cells", [[], ["model.name"]])
@pytest.mark.parametrize("length", [1, 30, 300])
def test_the_terminals_tables_fit_100_columns_whatever_is_swept(cells, length):
    paths = ["model.name", *(f"model.args.{letter * length}" for letter in "abc")]
    grid = [
        dict.fromkeys(paths, f"python:{name * length}") | {"seed": seed} for name in "xy" for seed in (0, 1)
    ]
    found = pools(copies("finished", grid), cells)
    for table in (tables.winners(found), tables.ranking(found[0])):
        text = printout.narrow(table.rows)
        assert max(map(len, text.splitlines())) <= 100
        assert str(table.rows[0]["bound"]) in text and text.count("x") >= 4 * length
