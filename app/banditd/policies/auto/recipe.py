"""The constants of `auto`. They are one set for all data and are not settings; only ablations vary them."""

from dataclasses import dataclass, field

from banditd.policies.auto.logistic_recipe import LogisticRecipe


@dataclass(frozen=True)
class Member:
    name: str
    hidden: tuple[int, ...]
    rate: float
    settling: float
    """The rate falls with the square root of 1 + settling * steps."""
    averaged_share: float
    """The weights that decide are averaged over about this share of the steps so far."""
    prior: float = 0.0
    """The precision of a Gaussian prior on each weight. Its pull fades as the memory fills."""
    decay: float = 0.0
    """Weight decay, which does not fade."""
    described_arm_prior: float = 200
    """Where arms have features, the context is tied to those first, so ties to an arm's id get this tighter prior."""
    longest_average: int = 5000  # Steps. A longer one would lag behind a drift.
    first_size: float = 0.05  # Of a new input's weights: small, so that it barely disturbs what was learned.


@dataclass(frozen=True)
class Recipe:
    logistic: LogisticRecipe = field(default_factory=LogisticRecipe)
    first_log_odds: float = -2  # Before any reward, history's prior is taken about the level of a common click rate,
    prior_deviation: float = 0.1  # and explored by this little, since it is all that is known.
    history_draw_share: float = 0.5
    """With history, draws are this much narrower: old arms are known by their likes, and new ones have trials."""

    fewest_jackpots: int = 3  # Fewer extreme rewards may be mistakes,
    outlier_factor: float = 10  # if they are this many times as far out as the next.
    outcomes_per_mistake: int = 50_000  # Mistakes add up, so each time one more extreme reward is doubted,
    most_mistakes: int = 15  # up to this many.
    networks_stretch: float = 3  # A larger change of the rewards' scale makes the networks' last layers useless,
    logistic_stretch: float = 30  # and this one leaves the logistic models nothing worth keeping.
    fading_outcomes: int = 200_000  # For the mean reward and its early share. Rare rewards need so many.

    networks_margin: float = 0.03
    """Networks explore dearly, so they must predict better by as much as a variance of this in the log-odds."""
    first_lead: float = -4  # The log-odds that they do, before any data. It gives them no traffic.
    largest_lead: float = 20  # Either part can make up so much soon after the world changes.
    telling_share: float = 0.15  # They need no margin once predictions explain this share of the rewards' variance
    telling_outcomes: int = 2000  # over about so many outcomes,
    fewest_of_a_kind: int = 10  # with so many successes and failures that it is no luck.
    trial_outcomes: int = 2000  # They explore for so long however they compare, as an arm may need tries to show,
    common_reward: float = 0.2  # where the mean reward is so high that trying is cheap.
    blend_share: float = 0.3  # The blend remembers this share of the outcomes, so the lead can always change hands,
    blend_outcomes: tuple[int, int] = (200, 100_000)  # but enough to tell members apart, and not the distant past.
    blend_evenness: float = 0.1  # Outcomes' worth of belief in equal weights, which settles ties.
    least_weight: float = 0.02  # A member with less is left out, which saves its forward pass.

    has_networks: bool = True
    members: tuple[Member, ...] = (
        Member("small", (32,), rate=0.005, settling=0.001, averaged_share=0.1, prior=5),
        Member("deep", (256, 128), rate=0.004, settling=0, averaged_share=0.03, decay=0.03),
    )
    """The small one is the steadier on few or noisy outcomes, and the deep one learns the most from many."""
    bins: int = 16  # For each number, so that a threshold is easy to learn.
    early_replays: float = 3000  # Few outcomes are worth more passes: each buys this over the root of their count,
    replays: tuple[float, float] = (8, 32)  # within these bounds.
    batch_sizes: tuple[int, int] = (32, 256)  # Minibatches grow with the same root, as larger ones are cheaper.
    failures_per_success: float = 5  # Where successes are rare, more failures would only cost time.
    success_outcomes: int = 10_000  # Their rate is measured over this many, which holds a few even at 0.1%.
    fresh_share: float = 0.25  # Of a minibatch, for outcomes not yet replayed, so that news is learned at once.
    longest_backlog: int = 16  # Minibatches. Outcomes that have waited longer are no longer news.
    ranked_after: int = 2000  # Outcomes, after which a network with no weight in the blend is unlikely to be needed,
    unused_pace: int = 4  # and trains on one minibatch in this many.
    multiplications_a_second: float = 5e9  # About a third of one core,
    saved_seconds: float = 3  # of which this much can be saved up for a burst.

    greed: float = 30  # An arm that trails by one standard error gets about a thirtieth of an even share.
    untried_bonus: float = 3  # An arm trails by 3 / (4 + its outcomes) less, so bad luck at first does not end it.
    trial_clicks: float = 3  # A new arm of a large catalogue is shown until a usual one would have had so many,
    longest_trial: int = 1000  # or for this many outcomes, since rewards with no noise look like rare ones.

    change_horizons: tuple[float, ...] = (128, 1024, 8192)  # Outcomes. Rarer rewards need longer ones.
    usual_horizons: float = 8  # What is usual is measured over so many of each, and trusted after half of them.
    change_deviations: float = 6  # A fall must be so certain that a steady world never raises an alarm,
    material_fall: float = 0.3  # and this share of the usual reward, since training follows a smaller one.
    material_rise: float = 0.4  # A rise must also be this share of the way from the usual reward to the top.
    gap_successes: float = 30  # When so many usual successes in a row fail to come, rewards are taken to be lost,
    gap_exploration: float = 0.2  # and this share of the traffic checks whether other arms now earn them.
