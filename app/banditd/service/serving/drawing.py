"""Plans and draws one bandit's orders, with a uniform choice where its model fails. It does no I/O."""

import logging
from collections.abc import Sequence
from weakref import WeakSet

import numpy as np

from banditd.engine.books.order import Order
from banditd.engine.catalogue.offering import Setting
from banditd.engine.deciding.stages import Steps, fill_under_rules
from banditd.engine.model.model import Model
from banditd.records.config import PolicyChoice
from banditd.service.serving.batch import Ticket
from banditd.service.serving.served import Served

log = logging.getLogger(__name__)

_failed_models: WeakSet[Model] = WeakSet()


def plan_each(served: Served, setting: Setting, orders: Sequence[Order], rng: np.random.Generator) -> None:
    """Any thread may do this."""
    for order in orders:
        try:
            order.plan(setting, rng)
        except Exception:
            order.plan(_without_model(served, setting), rng)
            order.setting = setting


def draw_each(served: Served, orders: Sequence[Ticket], rng: np.random.Generator) -> Steps[None]:
    plans, has_failed = [order.planned for order in orders if order.planned], False
    if not plans or not (setting := orders[0].setting):
        return
    setting = setting._replace(model=served.model)
    try:
        slates = yield from fill_under_rules(setting, served.shares, plans, rng)
    except Exception:
        has_failed = True
        slates = yield from fill_under_rules(_without_model(served, setting), served.shares, plans, rng)
    for order, slate in zip([order for order in orders if order.planned], slates, strict=True):
        order.slate, order.model_version, order.model_failed = slate, served.model.version, has_failed


def _without_model(served: Served, setting: Setting) -> Setting:
    """A page needs an arm, and a uniform one still has a true propensity."""
    if served.model not in _failed_models:
        _failed_models.add(served.model)
        message = "Model %d of %s failed. Whenever it does, its decisions are uniform."
        log.exception(message, served.model.version, served.name)
    uniform = served.config.model_copy(update={"policy": PolicyChoice(name="uniform")})
    return setting._replace(model=Model(uniform, seed=0))
