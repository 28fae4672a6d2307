"""The server's page: the model, and a form that predicts and shows why. It runs no script."""

import json
import shlex
from functools import cached_property
from urllib.parse import parse_qsl

from fedxai_core.errors import FedxaiError, require
from fedxai_core.explain.attribution import explain
from fedxai_core.explain.blocks import Section
from fedxai_core.explain.html import environment, model_parts
from fedxai_core.explain.narration import explanation_sections
from fedxai_core.explain.wording import language, level_names
from fedxai_core.formats import decimal
from fedxai_core.schema import sources_of
from fedxai_services.serving.questions import Served, range_text


class Page:
    """A field is named by its input's place, so that no column's name has to survive a browser."""

    def __init__(self, served: Served) -> None:
        self.served = served
        self._template = environment(__package__).get_template("form.html")

    @cached_property
    def _parts(self) -> dict[str, object]:
        return model_parts(self.served.model)

    def _submitted(self, body: bytes) -> list[str]:
        fields = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        same = fields.get("model") == self.served.sha256
        require(same, "another model is served now, so please fill in its form")
        return [fields.get(str(n), "") for n in range(len(self.served.example))]

    def _explained(self, values: list[str]) -> list[Section]:
        model = self.served.model
        row = self.served.read([dict(zip(self.served.example, values, strict=True))])[0][0]
        return explanation_sections(model, row, explain(model, row))

    def render(self, url: str, body: bytes | None = None) -> tuple[str, int]:
        """The page at `url` and its status, with the answer to the form's `body` if it was sent."""
        model, example = self.served.model, self.served.example
        values = [decimal(v, 0) if isinstance(v, float) else str(v or "") for v in example.values()]
        answer, refusal = [], ""
        if body is not None:
            try:
                values = self._submitted(body)
                answer = self._explained(values)
            except FedxaiError as error:
                refusal = str(error)
        question = json.dumps({"rows": [example], "explain": True})
        page = self._template.render(
            self._parts,
            title=language(model).prediction,
            sha256=self.served.sha256,
            fields=[
                (column, level_names(column)[:-1], range_text(model, column), value)
                for column, value in zip(sources_of(model.schema.inputs), values, strict=True)
            ],
            answer=answer,
            refusal=refusal,
            call=shlex.join(["curl", f"{url}predict", "--json", question]),
        )
        return page, 422 if refusal else 200
