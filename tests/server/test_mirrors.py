"""What the server and the console spell out again on purpose must agree with its original."""

import re
from dataclasses import fields
from typing import get_args

import pytest

import stepwell
from stepwell.server import requests
from stepwell.server.replies import admin, common, fleet, messages, runs, schedules, sessions, waits
from stepwell.server.routes.admin import audit
from stepwell.server.routes.console import FOLDER
from stepwell_broker.audit.acts import ACTIONS, KINDS
from stepwell_shared.errors import Code
from stepwell_shared.records.outcomes import RESUMABLE_STATUSES

# By the client's record: its reply, and the fields that stay out of that.
REPLIES = {
    "AgentInfo": (fleet.Agent, "session_store", "streams_unguarded"),
    "Approval": (waits.Approval,),
    "ApprovalRule": (waits.Approvers,),
    "AuditEntry": (admin.AuditEntry,),
    "Awaited": (waits.Awaited,),
    "Batch": (runs.Batch,),
    "Budget": (admin.Budget,),
    "CostRow": (admin.CostRow,),
    "Decision": (waits.Decision,),
    "Erasure": (admin.Erasure,),
    "FileInfo": (messages.File, "text_bytes"),
    "Message": (messages.Message, "fitted", "opaque"),
    "Outcome": (runs.Outcome,),
    "Receipt": (waits.Receipt,),
    "RunReport": (runs.Run,),
    "Schedule": (schedules.Schedule,),
    "SessionInfo": (sessions.Session,),
    "StepReport": (runs.Step,),
    "Tenant": (admin.Tenant,),
    "ToolInfo": (fleet.Tool,),
    "Usage": (common.Usage,),
}


@pytest.mark.parametrize("record", REPLIES)
def test_a_reply_has_each_field_of_its_record_that_is_not_left_out_on_purpose(record):
    reply, *left_out = REPLIES[record]
    assert {*getattr(stepwell, record).__struct_fields__} - {*reply.model_fields} == {*left_out}


def test_a_request_may_name_each_limit_and_each_kind_of_act():
    assert {*requests.Limits.model_fields} == {one.name for one in fields(stepwell.Limits)}
    assert {*get_args(audit._Kind)} == {*KINDS}


@pytest.mark.parametrize(
    ("file", "constant", "quoted", "original"),
    [
        ("pages/runs/list.js", "ERRORS", r'"(\w+)"', get_args(Code)),
        ("pages/audit.js", "ACTIONS", r'"([\w.]+)":', ACTIONS),
        ("forms/restart-fields.js", "RESUMABLE", r'"(\w+)"', RESUMABLE_STATUSES),
    ],
)
def test_the_console_knows_each_code_action_and_status(file, constant, quoted, original):
    listed = (FOLDER / file).read_text().partition(f"const {constant} = ")[2].partition(";")[0]
    assert sorted(re.findall(quoted, listed)) == sorted(original)
