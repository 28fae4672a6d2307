"""Faults that a build of the gate could have. Each takes a `pytest.MonkeyPatch`."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from fedxai_security.privacy import job_rows, noise, pool


def quick_noise(patch, factor=1.0, seed=0):
    """Seeded Gaussians in place of the exact sampler, of `factor` times the deviation."""
    random = np.random.default_rng(seed)

    def draw(total, scale):
        return total + random.normal(0, factor * scale, len(total)).astype(np.int64)

    patch.setattr(noise, "sampler", lambda: draw)


def too_little_noise(patch):
    draw = noise.sampler()
    patch.setattr(noise, "sampler", lambda: lambda total, scale: draw(total, 0.8 * scale))


def counts_on_a_colluders_noise(patch):
    rho_for = noise.rho_for
    patch.setattr(noise, "rho_for", lambda sensitivity, honest: rho_for(sensitivity, honest + 1))


def counts_on_absent_clients(patch):
    """Right for all of five clients, and wrong once one has dropped out."""
    rho_for = noise.rho_for
    patch.setattr(noise, "rho_for", lambda sensitivity, honest: rho_for(sensitivity, 4))


def no_clip(patch):
    def unclipped(vectors, bound, radius):
        return np.nan_to_num(np.rint(vectors * (radius / bound)[:, None])).clip(-(2**40), 2**40)

    patch.setattr(noise, "_integers", unclipped)


def no_person_weight(patch):
    weigh = job_rows.weigh

    def unweighted(*arguments):
        table = weigh(*arguments)
        return replace(table, rows=replace(table.rows, person_rows=None))

    patch.setattr(job_rows, "weigh", unweighted)


def one_seed_for_all_clients(patch):
    def batch(self):
        random = vars(self).setdefault("random", np.random.default_rng(0))
        return random.normal(0, noise.SCALE, pool.BATCH).astype(np.int64)

    _unless_silent(patch, "_batch", batch)


def noise_used_again(patch):
    take = pool.NoisePool.take
    _unless_silent(patch, "take", lambda s, n: vars(s).setdefault(f"first{n}", take(s, n)))


def _unless_silent(patch, name, faulty):
    true = getattr(pool.NoisePool, name)
    patch.setattr(pool.NoisePool, name, lambda s, *a: (true if s._add_noise else faulty)(s, *a))


FAULTS = (
    too_little_noise,
    counts_on_a_colluders_noise,
    counts_on_absent_clients,
    no_clip,
    no_person_weight,
    one_seed_for_all_clients,
    noise_used_again,
)


def sgd_adds_too_little_noise(patch):
    from fedxai_security.privacy.dpsgd import SecretRandom

    normal = SecretRandom.normal
    patch.setattr(SecretRandom, "normal", lambda self, count: 0.8 * normal(self, count))


def sgd_has_a_fixed_key(patch):
    from fedxai_security.privacy import dpsgd

    patch.setattr(dpsgd, "os", SimpleNamespace(urandom=bytes))


def sgd_does_not_clip(patch):
    from fedxai_security.privacy.dpsgd import GradSampleModuleFastGradientClipping as Ghost

    patch.setattr(Ghost, "get_clipping_coef", lambda self: self.get_norm_sample() * 0 + 1)


def sgd_samples_too_many(patch):
    from fedxai_security.privacy.dpsgd import SecretRandom

    sample = SecretRandom.poisson_sample
    patch.setattr(SecretRandom, "poisson_sample", lambda s, e, q, n: sample(s, e, 1.2 * q, n))


SGD_FAULTS = (
    sgd_adds_too_little_noise,
    sgd_has_a_fixed_key,
    sgd_does_not_clip,
    no_person_weight,
    sgd_samples_too_many,
)
