"""What a study reports, on runs whose scores are made up."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from scipy import stats

from frcnn import InputError, ablate
from frcnn.ablation import redraws, report
from frcnn.ablation.study import load_study
from frcnn.disk.yaml_files import read_yaml
from frcnn.evaluation.evidence import read_evidence
from study_folders import STUDY, made_up_evaluation, make_up, make_up_study, markdown_rows, write_log

SCORES = {
    "stop": [0.3, 0.4, 0.5, 0.3, 0.5],
    "up": [0.39, 0.5, 0.61, 0.39, 0.61],
    "same": [0.31, None, 0.49, 0.3, 0.5],
}
AWKWARD = '[50%] a|b `c` $\\x{ #1 & ~^_<>"--é猫'


@pytest.fixture
def figures(tmp_path, monkeypatch):
    """Each figure by its file's name. They are kept and not drawn, which is most of a report's time."""
    monkeypatch.chdir(tmp_path)
    kept = {}
    monkeypatch.setattr(report, "save_figure", lambda figure, path: kept.update({path.name: figure}))
    return kept


@pytest.fixture
def study(figures, scenes):
    Path("s.yaml").write_text(
        f"{STUDY}settings: {{data: {{root: {scenes}, split_by: file}}, train.steps: 2}}\n"
    )
    make_up_study("s.yaml", Path("out"), SCORES)


def reported(name="s.yaml"):
    """What is returned, and the rows of report.md's tables."""
    tables = ablate(name, out="out", report_only=True)
    return tables, markdown_rows(Path("out/report.md").read_text(encoding="utf-8"))


def test_the_report_by_hand(study, figures):
    tables, rows = reported()
    # Differences of 0.1 with a deviation of 0.01: a half-width of t * 0.01 / sqrt(5). At 5%, t is 2.776.
    # The planned arm has 4% of the joint 5%, where it is 2.999.
    assert rows[1][:7] == [
        "`up`",
        "planned",
        "5",
        "+0.1000",
        *["+0.0866 to +0.1134", "seeds only"],
        "+0.0866 to +0.1134",
    ]
    assert rows[1][-1] == "better"
    assert rows[2][:4] == ["`same`", "exploratory", "5", "-0.0800"] and rows[2][-1] == "diverged"
    assert ["`AP75`", "`up`", "5", "+0.1000", "+0.0876 to +0.1124", "seeds only"] in rows  # with no verdict
    assert rows[-3][:4] == ["`stop`", "5", "0", "0.4000 ± 0.1000"] and rows[-1][:3] == ["`same`", "4", "1"]
    assert [row["verdict"] for row in tables["effects"] if row["metric"] != "AP"] == [None] * 6
    for name, file in (("runs", "results.csv"), ("effects", "effects.csv")):
        as_text = [
            {key: "" if value is None else str(value) for key, value in row.items()} for row in tables[name]
        ]
        assert list(csv.DictReader(Path("out", file).read_text().splitlines())) == as_text
    assert [
        (row["arm"], row["seed"], row["AP"]) for row in tables["runs"] if row["status"] != "finished"
    ] == [("same", 1, None)]
    scores, differences = (
        [line.get_xdata() for line in axes.lines if line.get_marker() == "."]
        for axes in figures["effects.png"].axes
    )
    np.testing.assert_allclose(scores, [SCORES["stop"], SCORES["up"], [0.31, 0, 0.49, 0.3, 0.5]])
    np.testing.assert_allclose(differences[0], [0.09, 0.1, 0.11, 0.09, 0.11])


def test_an_arm_with_a_missing_run_gets_no_verdict_yet(study, capsys):
    shutil.rmtree("out/runs/up/seed2")
    _, rows = reported()
    assert "1 of 15 runs have not ended" in capsys.readouterr().out
    assert (rows[1][2:4], rows[1][-1], rows[2][-1]) == (
        ["4", "+0.0975"],
        "pending",
        "diverged",
    )


@pytest.mark.parametrize("other", [0, 0.1])
def test_scores_that_never_vary_get_no_interval_and_no_plan(figures, other):
    Path("s.yaml").write_text(f"{STUDY}margin: 0.01\n")
    make_up_study("s.yaml", Path("out"), {"stop": [0] * 5, "up": [other] * 5, "same": [0] * 5})
    tables, rows = reported()
    assert rows[1][3:] == [f"{other:+.4f}", "-", "-", "-", "-", "scores never vary"]
    assert {(row["low"], row["detectable"]) for row in tables["effects"]} == {(None, None)}
    with pytest.raises(InputError, match="with scores that vary"):
        ablate("s.yaml", out="out", plan=True)


def test_logs_give_the_step_times_and_a_curve_for_whatever_they_hold(study, figures):
    for seed, (seconds, clipped) in enumerate([(0.1, 0), (0.3, 1), (9.0, 1)]):
        lines = [
            {"seconds": seconds, "gradient_clipped": clipped * step, "$mine": seed + step} for step in (0, 1)
        ]
        write_log(Path(f"out/runs/up/seed{seed}"), lines)
    write_log(Path("out/runs/stop/seed0"), [{}])  # ended early
    Path("out/runs/up/seed2/shared_machine").touch()
    tables, rows = reported()
    assert rows[-2][-2:] == [
        "0.33 ± 0.29",
        "200 ± 141",
    ]  # of the shares 0, 0.5 and 0.5, and of 100 and 300 ms
    assert (tables["runs"][0]["status"], tables["runs"][0]["steps"]) == ("finished", 1)
    (panel,) = (axes for axes in figures["training.png"].axes if axes.get_title() == "$mine")
    mean, ends = (line.get_xydata().tolist() for line in panel.lines)
    assert (mean, ends) == ([[1, 1], [2, 2]], [[2, 1], [2, 2], [2, 3]])
    assert set(map(tuple, panel.collections[0].get_paths()[0].vertices)) == {(1, 0), (1, 2), (2, 1), (2, 3)}


def with_evidence(name, text, blurs, seeds=5):
    Path(name).write_text(f"recipe: demo\nseeds: {list(range(seeds))}\n{text}", encoding="utf-8")
    for trial in load_study(name, {}).trials:
        make_up(trial.folder(Path("out")), trial.config, 0)
        made_up_evaluation(trial.folder(Path("out")).path, 12, blurs[trial.arm], trial.seed, (AWKWARD, "dog"))


def test_intervals_cover_the_images_where_the_evidence_allows(figures):
    text = "arms: {stop: , twin: , blurred: }\nmargin: 0.01\nsecondary: [errors.Loc, per_class.dog.APlarge]"
    with_evidence("s.yaml", text, {"stop": 2, "twin": 2, "blurred": 9})
    tables, rows = reported()
    twin, blurred, _, errors, _, dog = tables["effects"]
    assert (twin["verdict"], twin["low"], twin["high"]) == ("equivalent", 0, 0)  # as both share each draw
    assert blurred["verdict"] == "worse" and blurred["image_error"] > 0.01
    half = np.hypot(
        2.7764 * blurred["seed_error"], 2.2010 * blurred["image_error"]
    )  # t for 5 seeds, 12 images
    assert blurred["high"] - blurred["difference"] == pytest.approx(half, rel=1e-4)
    assert errors["image_error"] is None and dog["image_error"] > 0
    assert [row[5] for row in rows[1:3] + rows[4:6]] == ["seeds, images"] * 2 + ["seeds only"] * 2

    shutil.copy("out/runs/blurred/seed0/detections.json", "out/runs/twin/seed0")
    Path("s.yaml").write_text("recipe: demo\nseeds: [0, 1]\narms: {stop: , twin: , blurred: }\nsecondary: []")
    with pytest.warns(UserWarning, match="twin/seed0 no longer give its AP"):
        assert [row[5] for row in reported()[1][1:3]] == ["seeds only", "seeds, images"]


@pytest.fixture
def awkward(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "50% of $x_{1 \\end \n`y`.yaml"
    with_evidence(
        name,
        f"arms: {{a_b: , c--d: }}\nmetric: 'per_class.{AWKWARD}.AP'\nsecondary: [AP]",
        {"a_b": 2, "c--d": 4},
        2,
    )
    write_log(Path("out/runs/a_b/seed0"), [{AWKWARD: 1}])
    return name


@pytest.mark.filterwarnings("ignore:No installed font")
def test_names_stay_text_in_markdown_and_in_plots(awkward):
    _, rows = reported(awkward)
    assert rows[-3][3] == "`` per_class." + AWKWARD.replace("|", r"\|") + ".AP ``" and len(rows[-3]) == len(
        rows[-1]
    )
    assert (
        Path("out/report.md")
        .read_text(encoding="utf-8")
        .startswith("# Study `` 50% of $x_{1 \\end  `y` ``\n")
    )
    for name in ("effects", "secondary", "training"):
        assert np.asarray(PIL.Image.open(f"out/{name}.png")).std() > 10
        assert Path(f"out/{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No installed font")
def test_the_latex_table_compiles_and_shows_the_names(awkward, figures):
    from frcnn.ablation.latex import escape

    tables, _ = reported(awkward)
    everything = "\n\n".join(escape(chr(code)) for code in range(0x250))
    body = rf"\hoffset=-4cm \tiny \input{{out/table}} \clearpage {everything}"
    Path("paper.tex").write_text(rf"\documentclass{{article}} \begin{{document}} {body} \end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, stdin=subprocess.DEVNULL)
    shown = subprocess.run(["pdftotext", "-layout", "paper.pdf", "-"], capture_output=True, text=True).stdout
    shown = re.sub(r"\s", "", shown)
    assert "[50%]a|b" in shown and "$\\x{#1&" in shown and "[U+732B].AP" in shown and "c--d" in shown
    assert f"{-100 * tables['effects'][0]['difference']:.1f}[" in shown


def test_another_baseline_and_another_study_get_reports_of_their_own(study):
    first = reported()[1]
    effects = ablate("s.yaml", out="out", report_only=True, baseline="up")["effects"]
    assert [(row["arm"], row["comparison"]) for row in effects[:2]] == [
        ("stop", "exploratory"),
        ("same", "exploratory"),
    ]
    assert (effects[0]["difference"], effects[0]["verdict"]) == (pytest.approx(-0.1), "worse")
    shutil.copy("s.yaml", "renamed.yaml")
    Path("other.yaml").write_text(Path("s.yaml").read_text() + "metric: AP50")
    for name in ("other.yaml", "other.yaml", "renamed.yaml"):
        assert reported(name)[1] == first
    assert sorted(path.parent.name for path in Path("out").rglob("report.md")) == [
        "other",
        "out",
        "s-against-up",
    ]
    with pytest.raises(InputError, match="--baseline down is not one of the arms"):
        ablate("s.yaml", out="out", report_only=True, baseline="down")


def test_a_file_of_the_same_name_is_the_same_study_only_if_it_keeps_an_arm(study):
    reported()
    whole = read_yaml(Path("s.yaml")) | {"planned": [], "baseline": None}
    for arms, reports in (({"stop": {}, "new": {}}, 1), ({"a": {}, "b": {}}, 2)):
        Path("s.yaml").write_text(json.dumps(whole | {"arms": arms}))
        ablate("s.yaml", out="out", report_only=True)
        assert len(list(Path("out").rglob("report.md"))) == reports


def test_studies_from_dicts_are_told_apart_by_what_they_compare(study):
    whole = read_yaml(Path("s.yaml")) | {"planned": []}
    fewer = whole | {"arms": {arm: whole["arms"][arm] for arm in ("stop", "up")}}
    for each, reports in ((fewer, 1), (whole, 1), (whole | {"baseline": "up"}, 2)):
        ablate(each, out="out", report_only=True)
        assert len(list(Path("out").rglob("report.md"))) == reports


def test_a_repeated_report_reads_only_what_has_changed(figures, monkeypatch):
    with_evidence("s.yaml", "arms: {stop: , blurred: }", {"stop": 2, "blurred": 8}, seeds=2)
    first, read = reported(), []
    monkeypatch.setattr(redraws, "read_evidence", lambda folder: read.append(folder) or read_evidence(folder))
    figures.clear()
    assert reported() == first and not read and not figures
    made_up_evaluation(Path("out/runs/blurred/seed1"), 12, 3, 1, (AWKWARD, "dog"))
    assert reported() != first and read == [Path("out/runs/blurred/seed1")] and figures


def test_a_verdict_on_added_seeds_needs_more_evidence(study):
    def half_width(seeds):
        tree = read_yaml(Path("s.yaml")) | {"seeds": list(range(seeds))}
        Path("s.yaml").write_text(json.dumps(tree))
        shutil.rmtree("out/runs")
        make_up_study("s.yaml", Path("out"), {arm: (own * 2)[:seeds] for arm, own in SCORES.items()})
        effect = reported()[0]["effects"][0]
        return (effect["joint_high"] - effect["difference"]) / effect["seed_error"]

    # Of the planned arm's 4%, the first verdict has all, the second a tenth, and the third a thirtieth.
    for seeds, share in [(4, 1), (5, 1), (7, 1 / 10), (7, 1 / 10), (9, 1 / 30), (5, 1)]:
        assert half_width(seeds) == pytest.approx(stats.t.isf(0.02 * share, seeds - 1))
        assert ("on other seeds before" in Path("out/report.md").read_text(encoding="utf-8")) == (share < 1)


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ({"metric": "AP50"}, ["exploratory", "exploratory"]),
        ({"margin": 0.2}, ["exploratory", "exploratory"]),
        ({"planned": ["up", "same"]}, ["planned", "exploratory"]),
    ],
)
def test_a_question_that_is_changed_after_its_verdict_is_not_planned(study, change, kinds):
    def asked(tree):
        Path("s.yaml").write_text(json.dumps(tree))
        effects = reported()[0]["effects"][:2]
        is_said = "changed after their first verdict" in Path("out/report.md").read_text(encoding="utf-8")
        return [effect["comparison"] for effect in effects], is_said

    first = read_yaml(Path("s.yaml"))
    assert asked(first) == (["planned", "exploratory"], False)
    assert asked(first | change) == asked(first | change) == (kinds, True)
    assert asked(first) == (["planned", "exploratory"], False)


def test_a_plan_by_hand(study, capsys):
    for seed in range(5):
        write_log(Path(f"out/runs/up/seed{seed}"), [{"seconds": 1800}] * 2)
    rows = ablate("s.yaml", out="out", plan=True, jobs=2)["plan"]

    def power(effect, seeds):
        """Of a paired t test at the planned arm's 4%, over the deviations that could give five pairs 0.01."""
        deviations = 0.01 * np.sqrt(4 / stats.chi2.ppf((np.arange(400) + 0.5) / 400, 4))
        return stats.nct.sf(stats.t.isf(0.02, seeds - 1), seeds - 1, effect / deviations * seeds**0.5).mean()

    assert [row["effect"] for row in rows] == [0.02, 0.01, 0.005]
    for row in rows[1:]:
        assert power(row["effect"], row["seeds"]) == pytest.approx(0.81, abs=0.02)
        assert row["more_runs"] == 3 * row["seeds"] and row["hours"] == row["more_runs"] / 2
    assert "More runs" in capsys.readouterr().out and not Path("out/report.md").exists()


def test_a_plan_asks_for_images_where_seeds_cannot_help(figures):
    with_evidence("s.yaml", "arms: {stop: , blurred: }", {"stop": 2, "blurred": 8}, seeds=3)
    error = reported()[0]["effects"][0]["image_error"]
    as_now, more = ablate("s.yaml", out="out", plan=True)["plan"][:2]
    assert (as_now["images"], as_now["seeds"]) == (12, None) and more["seeds"] > 5
    assert more["images"] == pytest.approx(12 * 2 * (2.8016 * error / 0.02) ** 2, abs=1)
