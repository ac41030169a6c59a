"""Images are shown, and any other file can only be saved."""

from playwright.sync_api import expect

from tests.server.agents import refund_of
from tests.server.routes.test_files import PAGE, upload
from tests.support.sample_files import image


def test_an_image_is_shown_on_an_approval_in_a_transcript_and_in_a_session(api, visit, network):
    file = upload(api, image(size=(640, 400)), name="<b>dent</b>.png")["id"]
    run, approval = api.waiting("clerk", refund_of(80, note=file), session_id="dented")
    page = visit(f"approvals/{approval}")
    expect(page.locator(".request .file img")).to_have_js_property("naturalWidth", 640)
    expect(page.locator(".request .file")).to_contain_text("<b>dent</b>.png 640 × 400")  # noqa: RUF001
    api.post(f"/v1/approvals/{approval}/approve", json={})
    api.outcome(run)
    for route in (f"runs/{run.id}", "session?agent=clerk&id=dented"):
        page.goto(f"{network.url}#/{route}")
        expect(page.locator("h1")).to_contain_text("clerk" if "runs" in route else "dented")
        expect(page.locator(".turn.user .file img")).to_have_js_property("naturalWidth", 640)


def test_a_page_that_was_uploaded_is_never_opened_and_is_saved_as_text(api, visit):
    run = api.finished("clerk", "Read.", files=[upload(api, PAGE, name="page.html")["id"]])
    page = visit(f"runs/{run.id}")
    with page.expect_download() as saving:
        page.locator(".file").get_by_role("button", name="Save").click()
    assert saving.value.suggested_filename == "page.html.txt"
    assert saving.value.path().read_bytes() == PAGE
    assert page.locator("main :is(img, iframe, object, embed, a[href^=blob])").count() == 0


def test_a_file_that_a_steering_message_names_is_shown_with_it(api, visit):
    file = upload(api, image(size=(320, 200)), name="receipt.png")["id"]
    run, approval = api.waiting("clerk", refund_of(80, note=file))
    run.steer(f"Look again at {file}.")
    api.post(f"/v1/approvals/{approval}/approve", json={})
    api.outcome(run)
    assert [one.files[0].id for one in run.inspect().messages if one.is_steering] == [file]
    steering = visit(f"runs/{run.id}").locator(".turn").filter(has_text="Look again")
    expect(steering.locator(".file")).to_contain_text("receipt.png")
