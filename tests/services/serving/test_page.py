import json
import shlex

import httpx
import pytest

from fedxai_core.explain.wording import outcome_text, precision
from tests.browser import LAYOUTS, lay_out
from tests.core.explain.models import HOSTILE, HOSTILE_LEVELS, made_up
from tests.services.serving.servers import listening, saved


def submit(page):
    with page.expect_navigation():
        page.get_by_role("button").click()
    return page.inner_text("#answer")


@pytest.mark.parametrize(("method", "outcome"), [("tsk", "binary"), ("additive", "amount")])
def test_the_form_predicts_and_shows_why(page, tmp_path, method, outcome):
    model = made_up(method, outcome, hostile=True)[0]
    with listening(saved(tmp_path, model)) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        assert all(name in page.inner_text("form") for name in HOSTILE)
        _, url, _, question = shlex.split(page.inner_text("pre"))
        assert httpx.post(url, json=json.loads(question), trust_env=False).status_code == 200

        for field, value in zip(
            page.get_by_role("textbox").all(), ("130", "", "3", "2024-02-01"), strict=True
        ):
            field.fill(value)
        page.select_option("select", HOSTILE_LEVELS[2])
        row = dict(zip(HOSTILE, (130, None, 3, HOSTILE_LEVELS[2], "2024-02-01"), strict=True))
        answer = submit(page)
        assert outcome_text(model, model.predict([row]), precision(model)) in answer.split("\n")[0]
        assert "outside the model's range of 18 to 100" in answer and "Each input's part" in answer
        assert {layout: lay_out(page, layout) for layout in LAYOUTS} == {n: [] for n in LAYOUTS}

        page.locator("input").first.fill('"><b>NA')
        with page.expect_response(lambda response: response.status == 422):
            page.get_by_role("button").click()
        page.get_by_role("alert").wait_for()
        assert """is not a number, such as '"><b>NA'""" in page.inner_text("#answer")
        assert page.locator("input").first.input_value() == '"><b>NA'
