"""Faults that a build of the gate could have. Each takes a `pytest.MonkeyPatch`, and its
docstring names it in the table of benchmarks/attacks.py."""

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
    """20% too little noise."""
    draw = noise.sampler()
    patch.setattr(noise, "sampler", lambda: lambda total, scale: draw(total, 0.8 * scale))


def counts_on_a_colluders_noise(patch):
    """Each client's share counts on a colluder's noise."""
    rho_for = noise.rho_for
    patch.setattr(noise, "rho_for", lambda sensitivity, honest: rho_for(sensitivity, honest + 1))


def counts_on_absent_clients(patch):
    """Each client's share is right for five clients only."""
    rho_for = noise.rho_for
    patch.setattr(noise, "rho_for", lambda sensitivity, honest: rho_for(sensitivity, 4))


def no_clip(patch):
    """No clip."""

    def unclipped(vectors, bound, radius):
        return np.nan_to_num(np.rint(vectors * (radius / bound)[:, None])).clip(-(2**40), 2**40)

    patch.setattr(noise, "_integers", unclipped)


def no_person_weight(patch):
    """A person's rows are not weighed together."""
    weigh = job_rows.weigh

    def unweighted(*arguments):
        table = weigh(*arguments)
        return replace(table, rows=replace(table.rows, person_rows=None))

    patch.setattr(job_rows, "weigh", unweighted)


def one_seed_for_all_clients(patch):
    """All clients draw the same noise."""

    def batch(self):
        random = vars(self).setdefault("random", np.random.default_rng(0))
        return random.normal(0, noise.SCALE, pool.BATCH).astype(np.int64)

    _unless_silent(patch, "_batch", batch)


def noise_used_again(patch):
    """Noise is used again."""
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
    """20% too little noise in DP-SGD."""
    from fedxai_security.privacy.dpsgd import SecretRandom

    normal = SecretRandom.normal
    patch.setattr(SecretRandom, "normal", lambda self, count: 0.8 * normal(self, count))


def sgd_has_a_fixed_key(patch):
    """DP-SGD's generator has a fixed key."""
    from fedxai_security.privacy import dpsgd

    patch.setattr(dpsgd, "os", SimpleNamespace(urandom=bytes))


def sgd_does_not_clip(patch):
    """No clip in DP-SGD."""
    from fedxai_security.privacy.dpsgd import GradSampleModuleFastGradientClipping as Ghost

    patch.setattr(Ghost, "get_clipping_coef", lambda self: self.get_norm_sample() * 0 + 1)


def sgd_samples_too_many(patch):
    """DP-SGD samples 20% more rows than it pays for."""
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
