"""The example's refund tool, as an approver's edit meets it."""

import shutil

from tests.server.deployment import TOKENS, Api, refusal
from tests.support.fleet import REPOSITORY


def test_a_refund_cannot_be_edited_to_a_negative_amount(new_fleet):
    fleet = new_fleet(module=None, settings=TOKENS, by_command=True)
    example = REPOSITORY / "examples/support_desk/agents"
    shutil.copytree(example, fleet.folder / "agents", dirs_exist_ok=True)
    fleet.start_worker()
    with Api(fleet) as api:
        chat = {"session_id": "lamp", "user_id": "ana", "limits": {"max_cost_micros": 500_000}}
        api.finished("support", "Order 1042 arrived broken.", **chat)
        _, approval = api.waiting("support", "Yes, refund it.", **chat)
        edit = {"input": {"order": "1042", "amount": -60}}
        status, _, message = refusal(api.post(f"/v1/approvals/{approval}/approve", json=edit))
    assert status == 422 and "amount: -60" in message
