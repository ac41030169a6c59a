"""moto's DynamoDB on a loopback port, behind a door that a test can watch and shut."""

import io
import json
import threading
from collections import Counter
from contextlib import contextmanager

import boto3
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.dynamodb.models import dynamodb_backends
from moto.server import create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

from tests.support.background import in_background

REGION, TABLE = "us-east-1", "sessions"
# Nothing of the machine's own AWS setup is read, and no address but the server's is asked.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    "AWS_MAX_ATTEMPTS": "1",
}


class _Quiet(WSGIRequestHandler):
    def log(self, *anything):
        pass


class DynamoServer:
    """`refused` maps operations to the error that they get. `throttled` halves each batch."""

    def __init__(self):
        self.refused, self.throttled, self.seen = {}, False, Counter()
        self._moto, self._one_at_a_time = create_backend_app("dynamodb"), threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._serve, True, request_handler=_Quiet)
        self.url = f"http://127.0.0.1:{self._server.port}"
        self.db = boto3.Session().client("dynamodb", REGION, endpoint_url=self.url)

    def create_table(self, name, keys=("pk", "sk")):
        self.db.create_table(
            TableName=name,
            KeySchema=[
                {"AttributeName": key, "KeyType": kind}
                for key, kind in zip(keys, ("HASH", "RANGE"), strict=False)
            ],
            AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in keys],
            BillingMode="PAY_PER_REQUEST",
        )

    def items(self, session_id):
        return [one for one in self._table().all_items() if session_id in one.hash_key.value]

    def add_messages(self, partition, messages):
        """Lengthen a session in place: over HTTP, moto takes seconds for a long one."""
        key = {"pk": {"S": partition}, "sk": {"S": "head"}}
        head = self.db.get_item(TableName=TABLE, Key=key)["Item"]
        count = int(head["count"]["N"])
        for index, message in enumerate(messages, count):
            place = {"sk": {"S": f"m/{head['generation']['S']}/{index:012}"}}
            self._table().put_item(key | place | {"v": head["v"], "message": {"S": message}})
        self._table().put_item(head | {"count": {"N": str(count + len(messages))}})

    def _table(self):
        return dynamodb_backends[DEFAULT_ACCOUNT_ID][REGION].get_table(TABLE)

    def settings(self, table=TABLE):
        place = f'table = "{table}"\nregion = "{REGION}"\nendpoint_url = "{self.url}"\n'
        return f'[agent_sessions]\nstore = "dynamodb"\n{place}'

    def _serve(self, environ, start_response):
        request = Request(environ)
        operation = request.headers["X-Amz-Target"].partition(".")[2]
        # Outside the lock, since a worker may be frozen in the middle of its request.
        asked = json.loads(request.get_data())
        with self._one_at_a_time:
            self.seen[operation] += 1
            reply = self._answer(environ, operation, asked)
        return reply(environ, start_response)

    def _answer(self, environ, operation, asked):
        if error := self.refused.get(operation):
            self.seen["refusals"] += 1
            return Response(json.dumps({"__type": error, "message": "Not now"}), 400)
        left = {}
        if self.throttled and operation == "BatchWriteItem":
            for table, writes in asked["RequestItems"].items():
                asked["RequestItems"][table] = writes[::2]
                left = {table: writes[1::2]} if writes[1:] else {}
        body = json.dumps(asked).encode()
        environ = environ | {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        environ.pop("werkzeug.request", None)
        reply = Response.from_app(self._moto, environ, buffered=True)
        if left:
            return Response(json.dumps({"UnprocessedItems": left}))
        if operation == "Query" and reply.status_code == 200:
            page = json.loads(reply.get_data())
            self.seen.update(items=page["Count"], cut_pages="LastEvaluatedKey" in page)
        return reply

    def __enter__(self):
        self._serving = in_background(self._server)
        self._serving.__enter__()
        return self

    def __exit__(self, *exception):
        self._serving.__exit__(*exception)
        dynamodb_backends[DEFAULT_ACCOUNT_ID][REGION].reset()


@contextmanager
def running():
    """A server with an empty table. Fleets made meanwhile inherit its environment."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        with DynamoServer() as server:
            server.create_table(TABLE)
            yield server
