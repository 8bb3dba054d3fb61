import pytest
from helpers import bench, run

import trainlab


def page(results, folder):
    return trainlab.report(results, folder).read_text(encoding="utf-8")


def test_the_same_tables_give_the_same_self_contained_page(benched, tmp_path):
    html = page(benched.folder, tmp_path / "one")
    assert html == page(benched.folder, tmp_path / "two")
    assert html.count("<img") == html.count('src="data:image/png') == 3
    assert benched.environment["device_name"] in html
    assert f"{(benched.cells.diverged > 0).sum()} with diverged seeds" in html


@pytest.mark.parametrize(
    ("make", "settings", "figures", "words"),
    [
        (run, {}, 2, "1 combination × 1 seed"),
        (bench, {"model": ["mlp", "resmlp"], "seeds": [0, 1]}, 2, "<th>params</th>"),
        (run, {"optimizer": "adamw", "lr": 1e20}, 0, "1 of 1 diverged"),
        (run, {"lr": [n / 1000 for n in range(1, 10)]}, 1, "lr=0.009"),
        (run, {"optimizer": "adamw", "lr": [1e20, 2e20, 3e20], "l2": [0, 1, 2]}, 2, "9 with div"),
    ],
    ids=["one trial", "two models", "diverged", "one axis", "all diverged"],
)
def test_any_study_gives_a_report(tmp_path, make, settings, figures, words):
    html = page(make(tmp_path, **settings), tmp_path)
    assert html.count("<img") == figures
    assert words in html
    assert ">nan" not in html


def test_names_stay_text(tmp_path):
    html = page(run(tmp_path, name="<script>a</script>", description="<b>"), tmp_path)
    assert "&lt;script&gt;" in html
    assert "<script" not in html
    assert "<b>" not in html
