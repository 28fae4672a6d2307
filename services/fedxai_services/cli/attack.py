"""`fedxai audit attack`: try to refute the guarantee of the fedxai that is installed."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedxai_services.cli import spec as options
from fedxai_services.cli.job import AsJson
from fedxai_services.cli.options import reads_tables

if TYPE_CHECKING:
    from fedxai_core.schema import Schema
    from fedxai_core.spec import JobSpec
    from fedxai_core.tables import ReadOptions
    from fedxai_security.audit.attacks.calibration import Calibration
    from fedxai_security.audit.attacks.reconstruction import Reconstruction
    from fedxai_security.audit.attacks.suite import Attacks
    from fedxai_security.audit.attacks.timing import ProbeResult
    from fedxai_services.job_options import JobOptions

_INDENT = 16


def _paragraph(label: str, text: str) -> list[str]:
    from fedxai_core.formats import labelled

    return labelled(label, text, _INDENT)


def _verdict(refuted: bool) -> str:
    return "REFUTED" if refuted else "Not refuted"


def _calibration_lines(found: "Calibration", claimed: float, of: str = "") -> Iterator[str]:
    """`of` names the mechanism, unless it is the sums'."""
    reach, noise = found.reach, found.noise
    margin = f" ± {1.96 * reach.error:.1%}" if reach.error else " at most"
    yield from _paragraph(
        f"{of} clip" if of else "Clipping",
        f"{_verdict(found.too_far)}: one person moved the query {reach.loudest} by "
        f"{reach.ratio:.1%}{margin} of what is allowed. "
        + (
            f"Without a clip that would be {reach.strain:,.1f} times the allowance, or more."
            if reach.strain > 1.05
            else "No row that was tried needed a clip, so only the persons' weights were tested."
        ),
    )
    yield from _paragraph(
        f"{of} noise" if of else "Noise",
        f"{_verdict(found.too_little)}: the honest clients add {noise.ratio:.1%} ± "
        f"{1.96 * noise.error * noise.ratio:.1%} of the noise that they are charged for, on "
        f"{noise.values:,} values from {noise.cohort} clients. With that clipping, a job costs "
        f"epsilon {found.epsilon:.3g}, and {claimed:g} is claimed. The smallest shortfall that "
        f"this would catch in 19 runs of 20 is {found.smallest_shortfall:.1%}.",
    )


def _timing_lines(probes: "Sequence[ProbeResult]") -> Iterator[str]:
    from fedxai_core.formats import aligned

    first, wins = probes[0].defended, sum(probe.undefended.wins for probe in probes)
    yield from _paragraph(
        "Timing",
        f"{_verdict(any(probe.refuted for probe in probes))}: each probe had {first.trials:,} "
        f"trials of {first.timings} timings. It wins if its AUC is above the ceiling for what a "
        f"trial was charged by more than chance explains ({first.margin:.2f}). With the defence "
        f"taken out, {wins} of {len(probes)} won. The effect is the secret's on the computation "
        "alone, in microseconds; the delay must cover it.",
    )
    table = [("", "PROBE", "AUC", "CEILING", "EFFECT", "COVERED", "UNDEFENDED AUC", "")]
    for probe in probes:
        real, bare, effect = probe.defended, probe.undefended, probe.defended.effect
        table.append(
            (
                " " * (_INDENT - 2),
                probe.name,
                f"{real.auc:.3f}",
                f"{real.ceiling:.3f}",
                f"{effect.value * 1e6:.1f} ± {(effect.high - effect.value) * 1e6:.1f}",
                f"{real.covered * 1e6:.1f}" if real.covered else "-",
                f"{bare.auc:.3f} {'wins' if bare.wins else 'fails':5}",
                "REFUTED" * probe.refuted,
            )
        )
    yield from aligned(table, "<<>>>>><")


def _reconstruction_lines(row: "Reconstruction", schema: "Schema") -> Iterator[str]:
    from fedxai_core.formats import aligned, figure

    yield from _paragraph(
        "Reconstruction",
        f"{'RECOVERED' if row.recovered else 'Not recovered'}: from the sums and all other rows, "
        f"it found {row.found} of a row's {len(row.truth)} values.",
    )
    table = [("", "COLUMN", "TRUE", "GUESSED")]
    for column, *values in zip(schema.columns, row.truth, row.guess, strict=True):
        levels = (*column.levels, "other")
        truth, guess = (
            "missing" if v != v else levels[int(v)] if column.levels else figure(v, 6)
            for v in values
        )
        table.append((" " * (_INDENT - 2), column.name, truth, guess))
    yield from aligned(table, "<<>>")


def _attack_lines(found: "Attacks", spec: "JobSpec") -> Iterator[str]:
    from fedxai_core.formats import plural

    job = "an exact job" if spec.exact else f"a job at epsilon {spec.epsilon:g}"
    yield (
        f"Attacked {job} through real gates: {spec.method}, for the outcome {spec.schema.kind}, "
        f"on {plural(found.rows, 'row')}.\n"
    )
    if found.sums and (canaries := found.canaries):
        yield from _calibration_lines(found.sums, spec.epsilon)
        if found.sgd:
            yield from _calibration_lines(found.sgd, spec.epsilon, "DP-SGD")
        yield from _paragraph(
            "Canaries",
            f"{_verdict(canaries.refuted)}: whatever the noise's shape, epsilon is at least "
            f"{canaries.lower_bound:.2f} (99.9% confidence). {canaries.right} of "
            f"{canaries.guesses} guesses were right; all of them would show {canaries.reach:.2f}.",
        )
    else:
        yield from _paragraph("Noise, timing", "Not tried: an exact job claims no epsilon.")
    if found.timing:
        yield from _timing_lines(found.timing)
    elif not spec.exact:
        yield from _paragraph("Timing", "Not tried.")
    auc = found.membership.auc
    level = "CLEARLY ABOVE" if auc.low > 0.55 else "Near" if auc.low > 0.5 else "Not above"
    yield from _paragraph(
        "Membership",
        f"{level} chance: AUC {auc.value:.3f} (95% interval {auc.low:.3f} to {auc.high:.3f}), over "
        f"{found.membership.models} models and {plural(found.membership.targets, 'row')}. Guessing "
        "gives 0.5. It sees only the model, so it checks overfitting and not the noise.",
    )
    yield from _reconstruction_lines(found.reconstruction, spec.schema)
    yield "\nEach ± is a 95% interval. An audit can refute a claim, but never prove it."


@reads_tables
@options.describes_job
def attack(
    file: Annotated[
        Path | None,
        typer.Argument(help="A table of your own. It stays on this machine. [default: a sample]"),
    ] = None,
    clients: Annotated[int, typer.Option(help="How many clients share the noise.")] = 5,
    trials: Annotated[
        int, typer.Option(help="For each probe of timing. With 0, timing is not tried.")
    ] = 1000,
    as_json: AsJson = False,
    *,
    job: "JobOptions",
    read: "ReadOptions",
) -> None:
    """Attack real gates in this process. The exit status is 1 if their guarantee is refuted."""
    import numpy as np

    from fedxai_core.codec import to_json
    from fedxai_core.errors import require
    from fedxai_core.tables import read_table
    from fedxai_core.tables.sample import sample_table
    from fedxai_security.audit.attacks.pipeline import Pipeline
    from fedxai_security.audit.attacks.suite import attack
    from fedxai_services.job_options import document_of
    from fedxai_services.simulation.setup import job_on

    table = sample_table(4) if file is None else read_table(file, read)
    document = {"holdout": 0.0} | document_of(job)
    spec = job_on([table] if file else [], document, job, None, options.say)
    rows, random = table.rows(spec.schema)[0], np.random.default_rng()
    found = attack(
        Pipeline(spec, clients), rows, random, trials, lambda s: options.say(f"Trying {s}")
    )
    if as_json:
        sys.stdout.buffer.write(to_json(found))
    else:
        print(*_attack_lines(found, spec), sep="\n")
    require(not found.refuted, "the guarantee is refuted")
