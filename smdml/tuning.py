"""Every constant of the estimator with W, and the reason for it. docs/method.md has the stages."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Tuning:
    """The validated settings. Users never change them; `benchmarks.stages` switches stages off.

    Sizes that only affect speed and memory, such as those of chunks, stand beside their code.
    """

    # Stages that can be switched off, in the order in which they run.

    expansions: bool = True
    screening: bool = True
    local_information: bool = True
    ranks_of_theta: bool = True
    balance: bool = True
    observed_balance: bool = True
    damping: bool = True
    second_order: bool = True
    leverage: bool = True

    # Folds

    #: With ten, each network trains on four fifths of the rows, and each row is predicted by two.
    folds: int = 10
    #: The split is repeated until so many rows have been fitted, as it matters most in small data.
    repeated_rows: int = 3000
    #: A cluster counts there as at most this many rows, since it goes to one fold as a whole.
    cluster_rows: int = 15
    #: Further repeats cost their whole time again, and as a rule remove little noise.
    repeats: int = 3
    #: But they are doubled while the split gives this share of a variance, so that seeds differ by
    #: a third of a standard error, up to the most that is worth waiting for.
    split_share: float = 0.1
    most_repeats: int = 12
    #: A unit with this share of a variance makes its fold matter, so the split is repeated.
    dominant_share: float = 0.25

    # Inputs

    #: Beyond so many standard deviations W is drawn in, so that outliers cannot saturate a layer.
    linear_range: float = 3.0
    #: A column that correlates less than this with its normal scores enters by those as well.
    skewed_correlation: float = 0.95
    #: In those scores the commonest value counts for at most this share of all the others.
    atom_share: float = 0.1
    #: The most values of a number that may get an indicator each. More would be too thin to learn.
    most_levels: int = 100
    #: The squared z that a jump must reach among 15 tests. A false jump costs little.
    jump_evidence: float = 17.0
    #: The degree of the polynomial that stands for what the networks learn unaided.
    smooth_degree: int = 6
    #: That polynomial mimics most of a step. So a step that, with a curve of this low degree, beats
    #: it by this margin in squared z is judged beside the plain curve.
    plain_degree: int = 2
    step_margin: float = 3.0
    #: Each added input costs a little precision, so only the strongest are kept: so many in all,
    #: and so many steps or seasons in one column.
    most_expansions: int = 12
    most_of_a_kind: int = 3
    #: Each input is screened in a product with so many others, which bounds the cost at wide W.
    partners: int = 128

    # Training

    #: One unit of a network's output moves θ by this many standard deviations of one row's noise,
    #: which is about as far as real heterogeneity goes. Outputs are then of order one.
    output_scale: float = 0.35
    #: The lasso on an input's weights as a group, times √n. It drops inputs that are pure noise.
    group_lasso: float = 16.0
    #: The lasso on each weight, times √n. It lets a hidden unit attend to few inputs.
    lasso: float = 2.0
    #: The group lasso's multiple, at first, for an input that the screen finds irrelevant.
    irrelevant_multiple: float = 7.0
    #: It then adapts, up to these multiples for a relevant input and an irrelevant one. The first
    #: is low so that an input that acts only through an interaction survives until it is learnt.
    lasso_ceilings: tuple[float, float] = (2.5, 10.0)
    #: An input with this share of the largest one's weights keeps the plain penalty. For others it
    #: moves by this power of the ratio, so that idle inputs go and strong ones are hardly shrunk.
    adaptation: tuple[float, float] = (0.6, 1.5)
    #: Until this check the weights are too young to say which inputs matter.
    first_adaptation: int = 4
    #: Training of θ stops once the held-out log-likelihood has not gained this in so many checks.
    theta_gain: float = 1.0
    theta_patience: int = 8
    #: A long unit enters a batch in runs of at most so many rows, so that a batch holds several.
    longest_run: int = 32

    # Large samples

    #: From so many independent rows, θ̂ errs for want of steps more than for want of data.
    large_rows: int = 200_000
    #: Steps there start so many times as long, and have halved after so many, so that they first
    #: travel and then settle. Weight decay, a prior that the rows outweigh, is cut to this share.
    large_rate: float = 2.5
    halving_steps: int = 300
    large_decay: float = 0.1
    #: The loss then never levels off, so training asks for this many times the usual gain.
    large_gain: float = 4.0
    #: From so many rows, time is better spent on more steps of fewer networks: so many folds.
    few_folds: tuple[int, int] = (500_000, 4)

    # The inverse information

    #: Balancing takes up the last errors in Λ, so its networks are smaller and stop sooner.
    inverse_hidden: tuple[int, ...] = (20, 10)
    inverse_gain: float = 6.0
    inverse_patience: int = 5
    #: The log of how far Λ's root may fall below its average, which keeps α finite.
    log_scale_limit: float = 4.0

    # Balance

    #: The most unknowns in the balancing system. Its cost grows with their cube.
    unknowns: int = 1800
    #: Below so many features for each parameter, every kind of feature is cut in proportion.
    features: int = 160
    #: An input's importance is the networks' use of it, relative to their greatest use plus this,
    #: so that networks which have learnt nothing single out no input.
    slight_use: float = 0.2
    #: An input that they dropped may still act as much as noise hides: this over √n, or the least.
    hidden_importance: float = 8.0
    least_importance: float = 0.05
    #: The norms of the inputs and of the cosines, as blocks: networks err most in curves.
    block_norms: tuple[float, float] = (1.0, 1.5)
    #: The Λ networks' leading components that are features. They hold the propensity score.
    components: int = 8
    #: The most cosines among the features, and their highest frequency. Later ones are too small,
    #: under the ridge's prior, to change α.
    cosines: int = 100
    highest_frequency: int = 16
    #: A group's share given W may step at so many quantiles of each θ̂ₖ, and at so many in all.
    #: Twentieths include the quartiles, quintiles and deciles at which users cut groups.
    quantiles: tuple[int, int] = (20, 120)
    #: The ridge on the mean of a gradient given W is as strong as this many observations.
    regression_penalty: float = 10.0
    #: The ridge on the balance is one over (the product of how far θ and Λ vary, held within these
    #: limits). The bias is a product of their errors, so balance is worth more where both vary.
    variation_limits: tuple[float, float] = (0.03, 0.43)

    # Damping and the second-order term

    #: A row is damped only if its fold's step promises it this gain in log-likelihood. Below it,
    #: the quadratic approximation holds.
    damped_gain: float = 1.0
    #: The step that estimates θ̂'s error is squared, so its ridge is this many times α's.
    stiffness: float = 8.0
    #: Derivatives along that step are central differences over this share of it.
    difference_step: float = 0.25
    #: The step fades where its noise moves a row's log-likelihood by this, past any expansion.
    trusted_variance: float = 0.5
    #: That is measured this much by the row's own curvature, and otherwise by the average, since
    #: its own is nil in a row that seems certain.
    own_curvature: float = 0.75
    #: So many draws of the folds' signs give the spread of the second-order noise to about a sixth.
    sign_draws: int = 20

    #: A cluster's leverage counts as at most this, since one that holds all has no jackknife.
    most_leverage: float = 0.9

    # Other populations

    #: People are dealt to several folds until there are so many rows, lest the deal add noise.
    population_rows: int = 5000
    #: With this share of its variance from imbalance, an average is a guess from the prior.
    most_imbalance_share: float = 0.5
    #: A larger share of them beyond the fitted range of a variable is warned of.
    population_beyond: float = 0.01
    #: In fewer people than this, the error in θ(W) that no feature expresses does not average out.
    fewest_people: int = 30

    # Selection models

    #: The values of atanh ρ that the search starts from. Strong selection often has a lower peak
    #: near zero, which is where a search from zero alone would stop.
    correlation_starts: tuple[float, ...] = (0.0, -1.2, 1.2)
    #: Beyond this, ρ is within 1e-4 of ±1, and the search has run to the edge.
    most_atanh_rho: float = 5.0
    #: Small samples often rise a little at that edge. An inner peak stands unless the edge beats it
    #: by this log-likelihood, at which a 95% likelihood-ratio test would reject it.
    edge_gain: float = 1.92
    #: With a larger standard error of atanh ρ, a second peak may be nearly as high, and is sought.
    vague_atanh_rho: float = 0.1
    #: With W, the correction is one Newton step. A longer one in atanh ρ goes half way to where
    #: another peak may lie, so the likelihood is not quadratic along it.
    longest_rho_step: float = 0.5

    # Decisions

    #: The ridge of the propensity score's logit, on a regressor and on a feature of W. The first
    #: only keeps a separated fit finite. The second expects log odds of up to about ±4.
    propensity_penalties: tuple[float, float] = (1e-6, 0.5)
    #: A treated row has next to no controls like it where its propensity is within this of one.
    certain_treatment: float = 0.02
    #: Without W, decisions are learnt on so many folds in a circle, each from the half behind it.
    #: More would raise that half only from 4/9 towards 1/2. With W the folds are the fit's.
    one_way_folds: int = 9
    #: Beside each network stand so many single effects of an input, and so many of their products,
    #: which are fitted in turn so many times. What more would find is left to the network.
    single_effects: tuple[int, int] = (5, 2)
    effect_sweeps: int = 4
    #: The prior odds that an effect is there, and its equally likely sizes, in squared z. A false
    #: effect costs a little value and no validity, so the odds are high.
    effect_odds: float = 9.0
    effect_sizes: tuple[float, ...] = (4.0, 16.0, 64.0, 256.0)
    #: The prior standard deviation of their share beside the network. It is small because the two
    #: are compared on their own training rows, and since an even mix has the least noise.
    mixing_spread: float = 0.15
    #: The networks train for so many checks at 4,000 rows, times this power of the size. A
    #: held-out loss would let each fold's outcomes choose its own decision.
    decision_checks: tuple[float, float] = (16, 0.25)
    #: A price is sought on a grid of so many points, and then by so many halvings of its step.
    price_search: tuple[int, int] = (25, 8)

    # Soundness

    #: A correction of so many standard errors is checked, as is one that a single unit dominates.
    long_step: float = 3.0
    #: It is lost if starting from its own result would move it by so many standard errors more.
    most_drift: float = 1.0
    #: So is an estimate with this share of its variance from the split: seeds then disagree by more
    #: than samples do.
    most_split_share: float = 0.5
    #: Repeats of a value in W are dependent if they add this share to a variance, with this z.
    #: The error in θ̂ alone, which the repeats share too, adds much less.
    repeat_evidence: tuple[float, float] = (0.5, 5.0)
    #: Values that are not whole are taken for units' own if so many rows or fewer share each.
    unit_rows: int = 50
    #: The share of a constant's variance that its scores may miss, as where 20 rows inform it.
    least_absorbed: float = 0.05

    # Instruments

    #: Below this first-stage F, Staiger and Stock's rule, no Wald interval is shown.
    weak_f: float = 10.0
    #: Below this one, Montiel Olea and Pflueger's for a bias of a tenth, a Wald interval may still
    #: be off. Least squares then shows the Anderson-Rubin set, and other models warn.
    doubtful_f: float = 23.1
    #: With W, the second-order noise adds about 40 / F to a variance. From this F it is not worth
    #: its time.
    ample_f: float = 1000.0
    #: The first stage is tested in these shares of the rows, those where it is predicted weakest.
    weakest_shares: tuple[float, ...] = (0.03, 0.1, 0.25, 0.5)
    #: Any small part has a low F. It is weak only if it has under this share of the rest's
    #: strength, and lies so many standard errors below, which allows for trying several parts.
    weaker_share: float = 0.25
    weaker_z: float = 3.0
    #: With fewer rows or clusters on one side of an instrument, robust variances are much too low.
    rare_instrument: int = 10
    #: A regressor is set by market if, with its instruments, it takes at most this many times the
    #: values of either alone. A value with over this share of the rows is a corner, like no dose.
    market_evidence: tuple[float, float] = (1.2, 0.2)
    #: A part needs so many rows, in so many clusters, for its standard error to mean something.
    least_part: tuple[int, int] = (30, 10)

    def for_shares(self, units: float) -> Tuning:
        """Return the limits on a term of the likelihood as limits on each of the `units` in it."""
        limits = self.damped_gain / units, self.trusted_variance / units
        return replace(self, damped_gain=limits[0], trusted_variance=limits[1])


class Simulation:
    """The constants of the mixed logit, with W or without. docs/mixed.md has the method."""

    #: The draws are multiplied by this until the estimates move by less than so many standard
    #: errors. The last number's own error is then under half of that.
    growth, enough = 4, 0.2
    #: Beyond so many, waiting longer is no remedy, and a warning says what error is left.
    most_draws = 2**15
    #: Nor is it where the search takes over so many steps on at least so many draws. A smooth top
    #: is reached in a few, so this search wanders among bumps, which more draws hardly flatten.
    wandering = (15, 2048)
    #: That warning comes at this many standard errors, which adds 6% to the variance.
    tolerable = 0.25
    #: Two lattices' Hessians may differ from their mean by this share in a typical direction, which
    #: moves a standard error by half as much. Beyond it, differences of scores take their place.
    roughness = 0.1
    #: Those are over so many standard errors, which drowns a score's simulation error. A spread's
    #: counts as at most so many of its mean's, and a correlation's as at most this.
    strides = (2.0, 3.0, 0.1)
    #: The sequences of choices that give each person's expected information. Their noise averages
    #: out over people, and adds little to the variance of the balance.
    sequences = 16
    #: The draws for the gradient of an outcome, whose noise averages out over cases.
    gradient_draws = 16
    #: A spread is zero if that costs less log-likelihood than this: a seventh of a standard error.
    negligible = 0.01
    #: With W, a spread within so many standard errors of zero is held there, unless it gains this
    #: much log-likelihood out of fold: one standard error's worth, below which no correction holds.
    clear_spread, least_gain = 4.0, 0.5
    #: The search starts with each taste adding this standard deviation to differences in utility,
    #: and with this spread in the logarithm of a lognormal one.
    first_spread = 0.5
    #: A spread has run away once it adds this standard deviation to differences in utility, beside
    #: which the logit's own noise is nothing, or once it is this in the logarithm of a taste. A
    #: third of that is a standard error that leaves any value possible.
    boundless = (30.0, 9.0)
    #: Scores whose correlations have an eigenvalue below this differ only by simulation error.
    collinear = 1e-5
    #: Correlations on their edge may pass it by this much in an eigenvalue, from the last step.
    impossible = 0.01
    #: With this standard error in the logarithm of a lognormal's mean, from its spread alone, a
    #: symmetric interval for the mean itself covers under nine times in ten.
    vague_mean = 0.75
    #: The conditional logit contradicts a lognormal's sign from this z on.
    contrary = 1.96

    @staticmethod
    def posterior_tails(signs: tuple[int, ...]) -> list[tuple[float, float]]:
        """The scale and stretch of the draws in each taste, which is lognormal if it has a sign.

        Posteriors are skewed, and a lognormal's has a plateau where the taste is nil. Long tails
        cost precision in each dimension, so many dimensions share them.
        """
        normal, logs = 0.5 / len(signs) ** 0.5, max(sum(map(abs, signs)), 1) ** 0.5
        return [(0.75 + 0.25 / logs, 0.8 / logs) if sign else (0.75, normal) for sign in signs]

    @staticmethod
    def prior_tails(signs: tuple[int, ...]) -> list[tuple[float, float]]:
        """The same for predictions. A lognormal's mean, and its inverse's, lie far in its tails."""
        return [(0.9 if sign else 0.65, 0.05) for sign in signs]

    @classmethod
    def few_draws(cls, tastes: int, draws: int = 0) -> int:
        """The draws for first steps and for training, whose errors later stages remove. Where
        the fit had to add to its own `draws`, so few would train a spread a standard error off.
        """
        added = max(draws // cls.first_draws(tastes), 1)
        return (16 if tastes <= 6 else 32) * min(added, 4)

    @staticmethod
    def first_draws(tastes: int) -> int:
        """The fewest draws in a fit. In more dimensions a lattice gains less on chance."""
        return 128 if tastes <= 2 else 256

    @classmethod
    def tempering(cls, tastes: int, draws: int) -> float:
        """The power of each site. More draws are called for where posteriors have a second peak or
        a long ridge, so the proposal's volume grows with them, at three quarters of their rate.
        """
        return min(cls.first_draws(tastes) / draws, 1) ** (1.5 / tastes)

    @classmethod
    def hessian_draws(cls, tastes: int, draws: int) -> int:
        """A Hessian costs a pass for each parameter, and is needed only to a few percent."""
        return min(
            draws, max(cls.first_draws(tastes) // 2, draws // (2 if tastes <= 3 else 4)), 1024
        )

    @staticmethod
    def difference_draws(draws: int) -> int:
        """Differences of scores cost two passes for each parameter, and are as loosely needed."""
        return min(draws, max(draws // 2, 512))

    @staticmethod
    def outcome_draws(tastes: int) -> int:
        """The draws for a prediction, which keep a probability's error near 0.001 or below."""
        return min(64 << tastes, 1024)
