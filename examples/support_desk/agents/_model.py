"""The model of each agent: a script, unless SUPPORT_MODEL names a real one as ALIAS:MODEL."""

import os

from stepwell import Model, ModelAdapter, ModelRequest, ToolCall, usd
from stepwell.testing import scripted_model


def repeat_the_result(request: ModelRequest) -> str:
    return request.messages[-1].content


def confirm_the_refund(request: ModelRequest) -> str:
    # The last line, since the model is first told if an approver changed the amount.
    result = request.messages[-1].content.splitlines()[-1]
    if result.startswith("Refunded"):
        return f"{result} It will be back on your card within five days."
    return "I'm sorry: the refund was not approved. A colleague will write to you."


SCRIPTS = {
    "researcher": [ToolCall("read_order", {"order": "1042"}), repeat_the_result],
    "support": [
        ToolCall("agent_researcher", {"prompt": "Order 1042 came damaged. What can we offer?"}),
        "I'm sorry about the lamp. You can have the full $80 back. Shall I refund it?",
        ToolCall("refund", {"order": "1042", "amount": 80}),
        confirm_the_refund,
    ],
}


def model_for(agent: str) -> Model | ModelAdapter:
    if chosen := os.environ.get("SUPPORT_MODEL"):
        alias, _, model = chosen.partition(":")
        return Model(model, auth=alias)
    # A made-up price, so that there is a cost to show.
    return scripted_model(SCRIPTS[agent], cost_micros=usd("0.002"))
