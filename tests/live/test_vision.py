"""A real vision model behind llama.cpp, which can tell a colour only if the image reaches it."""

import os

import pytest

from stepwell import File, Limits, Model, define_agent, usd
from tests.support.provider_agents import provider_table
from tests.support.provider_server import APIS
from tests.support.sample_files import image

pytestmark = [pytest.mark.live, pytest.mark.parametrize("api", APIS)]

URLS = {
    "seeing": os.environ.get("LIVE_VISION_URL", "http://127.0.0.1:8081/v1"),
    "blind": os.environ.get("LIVE_MODEL_URL", "http://127.0.0.1:8080/v1"),
}
# In seconds. One core may take two minutes to read an image.
SLOW = 600
PRICE = "prices.smol = { input = 1, output = 2 }"
SETTINGS = "".join(
    provider_table(f"{kind}-{api}", api, PRICE, url) for kind, url in URLS.items() for api in APIS
)
AGENTS = {
    f"{kind}-{api}": define_agent(
        name=f"{kind}-{api}",
        description="Tells colours.",
        model=Model("smol", auth=f"{kind}-{api}", timeout=SLOW),
        instructions="Answer in one word.",
        limits=Limits(max_cost_micros=usd("0.10"), max_output_tokens=60, max_duration=SLOW),
    )
    for kind in URLS
    for api in APIS
}
globals().update(AGENTS)
QUESTION = "What color is the image?"


@pytest.mark.timeout(SLOW)
def test_the_model_sees_the_image(fleet, api):
    colour = ("red", "green", "blue")[APIS.index(api)]
    picture = File(image("PNG", (256, 256), colour))
    outcome = fleet.submit(f"seeing-{api}", QUESTION, files=[picture]).result(SLOW)
    assert outcome.status == "succeeded", outcome.error
    assert colour in outcome.output.lower()


def test_a_model_that_takes_no_images_is_said_to_take_none_and_costs_nothing(fleet, api):
    outcome = fleet.run(f"blind-{api}", QUESTION, files=[File(image())])
    assert "it takes no such file as the input has" in outcome.error.message
    assert outcome.cost_micros == 0
