import re

from prometheus_client.parser import text_string_to_metric_families

from tests.core.explain.models import made_up
from tests.services.serving.servers import caller, saved

ROW = {"age": 80, "CRP": 20, "dose": 0, "ward": "east", "seen": "2024-01-01"}


def scrape(call):
    families = text_string_to_metric_families(call("/metrics").text)
    return {
        (sample.name.removeprefix("fedxai_serve_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
        if re.match("fedxai_serve_(rows|input|predict)", sample.name)
    }


def test_drift_moves_only_in_whole_batches(tmp_path):
    model = made_up()[0]
    call = caller(saved(tmp_path, model))
    rows = [ROW | {"CRP": None, "dose": n / 4} for n in range(60)]
    rows += [ROW | {"age": 130, "ward": "x"}] * 39
    before = scrape(call)
    call(json={"rows": rows})
    assert scrape(call) == before and before["input_training_blank_ratio", "CRP"] == 0.1
    call(json={"rows": [ROW]})
    after = scrape(call)
    assert after["rows_total",] == after["predictions_bucket", "+Inf"] == 100
    assert after["input_blank_total", "CRP"] == 60 and after["input_blank_total", "age"] == 0
    assert after["input_out_of_range_total", "age"] == 39
    assert after["input_out_of_range_total", "ward"] == 39
    buckets = {float(key[1]): n for key, n in after.items() if key[0] == "predictions_bucket"}
    assert buckets == {edge: (model.predict([*rows, ROW]) <= edge).sum() for edge in buckets}
    assert len(set(buckets.values())) > 1
    call(json={"rows": [ROW | {"age": None}]})
    assert scrape(call) == after and ("predictions_sum",) not in after


def test_classes_are_counted_by_name(tmp_path):
    model = made_up(outcome="classes")[0]
    call = caller(saved(tmp_path, model))
    call(json={"rows": [ROW] * 100})
    assert scrape(call)["predicted_class_total", model.predict([ROW])[0]] == 100
