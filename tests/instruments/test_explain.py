import numpy as np
import pytest

import cort_jax
from tests.credit_groups import credit_of
from tests.tiny_models import write_tiny_model
from tests.tiny_runs import ENGINE, RUBRIC

pytestmark = pytest.mark.usefixtures("traced_once")

MARKUP = '</span></div><script>window.ran = 1; alert(1)</script><img src=x onerror="window.ran = 1"> &amp;'
TEXT = "1, 三é👩‍🔬\nok"


@pytest.fixture
def explain(tmp_path):
    model = write_tiny_model(tmp_path / "model", tie_word_embeddings=False)

    def run(rows, out=None):
        return cort_jax.explain(rows, model=model, overrides=ENGINE, out=out and tmp_path / out)

    return run


def shades(page, response=0):
    tokens = page.locator(".explained").nth(response).locator(".token")
    return tokens.evaluate_all("all => all.map(each => +getComputedStyle(each).getPropertyValue('--shade'))")


def test_choosing_a_criterion_shows_a_replay_without_it(explain, open_page, tmp_path):
    row = {"prompt": "Go.", "rubric": [*RUBRIC, {"text": "Is kind.", "hidden": False}], "response": "2, 1="}
    [record, _] = explain([row, row], "page.html")
    page = open_page(tmp_path / "page.html")
    first = page.locator(".explained").first
    assert first.locator(".verdict").all_inner_texts() == ["credit", "missed", "met", "not judged"]
    credit, centred = shades(page), np.subtract(record["weights"], 1)
    np.testing.assert_allclose(credit, centred / np.abs(centred).max(), atol=0.006)
    colours = first.locator(".token").evaluate_all(
        "all => all.map(each => getComputedStyle(each).background)"
    )
    assert len(set(colours)) > 2

    for index in range(3):
        [without] = explain([row | {"rubric": row["rubric"][:index] + row["rubric"][index + 1 :]}])
        nats = np.subtract(record["logp_with"], without["logp_with"])
        first.get_by_label(row["rubric"][index]["text"]).check()
        np.testing.assert_allclose(shades(page), np.clip(nats / 5, -1, 1), atol=0.006)
        assert np.abs(nats).max() > 0.05 and shades(page, 1) == credit
    first.get_by_label("All criteria").check()
    assert shades(page) == credit

    first.locator(".token").nth(1).hover()
    assert f"weight {record['weights'][1]:.3f}" in page.get_by_role("tooltip").inner_text()


def test_markup_stays_text_and_characters_stay_whole(explain, open_page, tmp_path):
    rubric = [{**RUBRIC[0], "text": MARKUP[:40]}]
    [record] = explain(
        [{"prompt": MARKUP[:40], "rubric": rubric, "responses": [MARKUP, TEXT, ""]}], "page.html"
    )
    assert "" in record["tokens"][1], "the tokenizer must split a character"
    page = open_page(tmp_path / "page.html", bypass_csp=True)  # so that escaping alone is on trial
    assert page.locator(".response").all_text_contents() == [MARKUP, TEXT, ""]
    assert page.evaluate("window.ran") is None
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    spans = page.locator(".response").nth(1).locator(".token").all_text_contents()
    assert {"三", "é", "👩‍🔬"} <= set(spans)


def test_a_row_that_words_its_own_criteria(explain, tmp_path):
    row = {"prompt": "Go, no comma, say 1.", "base_prompt": "Go.", "rubric": RUBRIC, "response": "12"}
    [alone], [paged] = explain([row]), explain([row], "page.html")
    np.testing.assert_allclose(alone["weights"], paged["weights"], atol=1e-5)
    assert "appended to its" in (tmp_path / "page.html").read_text("utf-8")


def test_any_rule_is_shown_for_a_group(tiny_model, open_page, tmp_path):
    rows = [
        {"prompt": "Go.", "rubric": RUBRIC, "responses": texts}
        for texts in (["a1b", "abc"], [MARKUP, "1", ""])
    ]

    within_words = "reward.reading=published"

    def explain(*settings, rows=rows, **options):
        overrides = [*ENGINE, within_words, *settings]
        return cort_jax.explain(rows, model=tiny_model, overrides=overrides, **options)

    first, _ = explain("credit.kind=splice", "credit.decay=0.5", out=tmp_path / "page.html")
    unit = 2**0.5  # the rewards 1 and 0.5 differ by this many of their stds
    np.testing.assert_allclose(
        first["token_advantages"], np.outer([1, -1], [unit / 2, unit, 0, 0]), atol=1e-5
    )
    page = open_page(tmp_path / "page.html")
    assert shades(page) == [0.5, 1, 0, 0, -0.5, -1, 0, 0]
    assert page.locator(".response").nth(2).inner_text() == MARKUP + "∎"
    assert page.evaluate("window.ran") is None

    for kind in ("splice", "mrtpo"):
        group = {"prompt": "Go.", "rubric": RUBRIC, "responses": ["ab", "ab1"]}
        [trained], *_ = credit_of(tiny_model, [group], f"credit.kind={kind}", step=10)
        [shown] = explain(f"credit.kind={kind}", rows=[group])
        assert shown["tokens"][0] == ["a", "b", ""] and shown["token_advantages"][0][-1] < 0
        np.testing.assert_allclose(
            np.concatenate(shown["token_advantages"]), np.concatenate(trained), atol=1e-4
        )

    [*_, weighted], [*_, credited] = explain(), explain("credit.kind=cort", advantages=True)
    ratios = np.divide(credited["token_advantages"][0][:-1], weighted["weights"][0])
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)  # the stop token moves only the weights' mean
    assert np.mean(credited["token_advantages"][0]) == pytest.approx(credited["advantage"][0], rel=1e-4)
    with pytest.raises(cort_jax.UserError, match="two or more"):
        cort_jax.explain(
            [{"prompt": "Go.", "rubric": RUBRIC, "response": "1"}], model=tiny_model, advantages=True
        )
