"""A request's arms are read through a cache, which must change nothing but the time taken."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from banditd.engine.deciding.descriptions import RequestReader
from banditd.engine.deciding.offer import make_offer
from banditd.records.config import BanditConfig
from banditd.records.errors import Invalid
from banditd.records.limits import Limits
from banditd.records.requests import DecideRequest

read = RequestReader(Limits())
scalars = st.none() | st.booleans() | st.integers(-5, 5) | st.floats(allow_nan=False) | st.text(max_size=3)
features = st.dictionaries(st.sampled_from(["a", "features"]), scalars | st.just("long" * 200)) | st.lists(scalars)
arms = st.fixed_dictionaries({"id": st.integers(0, 3) | scalars, "features": features | scalars})
strays = st.fixed_dictionaries({"features": features}, optional={"typo": scalars}) | scalars
bodies = st.fixed_dictionaries({"context": features}, optional={"arms": st.lists(arms) | st.lists(strays) | scalars})


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(bodies)
def test_a_body_is_read_as_pydantic_alone_reads_it(fields):
    body = json.dumps(fields).encode()
    try:
        expected = DecideRequest.model_validate_json(body)
    except ValidationError:
        with pytest.raises(Invalid):
            read(body)
    else:
        assert [read(body).model_dump() for _ in range(2)] == [expected.model_dump()] * 2


def test_an_arm_seen_before_gets_its_present_features_and_limits():
    def offer(price, **limits):
        body = json.dumps({"arms": [{"id": "hat", "features": {"price": price, "size": 2}}]}).encode()
        return make_offer(RequestReader(Limits(**limits))(body).arms, Limits(**limits))

    assert [offer(price).features[0].values for price in (1, 3, 1)] == [[1, 2], [3, 2], [1, 2]]
    with pytest.raises(Invalid, match="max_features"):
        offer(1, max_features=1)


@pytest.mark.filterwarnings("error")
def test_offering_an_arm_leaves_it_equal_and_dumped_as_it_was_sent():
    fields = {"arms": [{"id": "hat", "features": {"price": 1}}]}
    config = BanditConfig.from_fields(fields)
    make_offer(config.arms)
    assert config == BanditConfig.from_fields(fields)
    assert json.loads(config.model_dump_json())["arms"] == config.model_dump()["arms"] == fields["arms"]
