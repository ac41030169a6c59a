"""Uploads, and serving files so that a browser runs none of them."""

from tests.server.deployment import by, refusal
from tests.support.sample_files import image, noise

PAGE = b"<!doctype html><script>alert(localStorage.token)</script>"


def upload(api, data, token="root", **params):
    reply = api.post("/v1/files", content=data, params=params, headers=by(token))
    assert reply.status_code == 201, reply.text
    return reply.json()


def test_an_upload_larger_than_any_other_body_goes_with_a_run_and_its_session(api):
    data = noise(1000)
    file = upload(api, data, name="wide.png")
    assert (file["media_type"], file["width"], file["size"]) == ("image/png", 1000, len(data))
    run = api.finished("parrot", "Look.", files=[file["id"]], session_id="with a file")
    assert api.read(f"/v1/runs/{run.id}")["messages"][0]["files"] == [file]
    assert api.read(f"/v1/runs/{run.id}/files/{file['id']}/info") == file
    assert api.get(f"/v1/runs/{run.id}/files/{file['id']}").content == data
    session = {"agent": "parrot", "session_id": "with a file"}
    assert api.get(f"/v1/session-files/{file['id']}", params=session).content == data


def test_an_upload_may_be_named_in_the_input_itself(api):
    file = upload(api, image())
    run = api.finished("parrot", f"Look at {file['id']}.")
    assert [one.id for one in run.inspect().messages[0].files] == [file["id"]]


def test_a_file_is_served_as_a_download_of_its_real_type(api):
    headers = by("root") | {"Content-Type": "text/html"}
    file = api.post(
        "/v1/files", content=PAGE, params={"name": 'a";b/é.html'}, headers=headers
    ).json()
    run = api.finished("parrot", "Read.", files=[file["id"]])
    served = api.get(f"/v1/runs/{run.id}/files/{file['id']}").headers
    assert served["content-type"] == "text/plain; charset=utf-8"
    assert served["content-disposition"] == "attachment; filename*=UTF-8''a%22%3Bb%2F%C3%A9.html"
    assert served["content-security-policy"] == "sandbox; default-src 'none'"
    assert (served["x-content-type-options"], served["cache-control"]) == ("nosniff", "no-store")


def test_an_upload_is_its_sender_s_and_a_file_its_run_s(api):
    theirs = upload(api, image(), "producer")["id"]
    reply = api.post("/v1/runs", json={"agent": "parrot", "input": "Hi", "files": [theirs]})
    assert refusal(reply)[:2] == (422, "INVALID_INPUT")
    run = api.finished("parrot", f"Look at {theirs}.")
    assert run.inspect().messages[0].files == ()
    for path in (theirs, f"{theirs}/info", "nonsense"):
        assert refusal(api.get(f"/v1/runs/{run.id}/files/{path}"))[:2] == (404, "NOT_FOUND")


def test_a_bad_or_oversize_upload_is_refused(api):
    for data, words in ((b"", "empty"), (image("BMP"), "not a whole"), (noise(9)[:-99], "broken")):
        status, _, message = refusal(api.post("/v1/files", content=data))
        assert status == 422 and words in message
    with api.raw_request("POST /v1/files", f"Content-Length: {20 * 1024 * 1024 + 1}\r\n") as link:
        assert link.recv(4096).startswith(b"HTTP/1.1 413")
