"""What a File is, before any run has it."""

import struct
import zlib

import pytest
from pydantic import BaseModel

from stepwell import File, StepwellError
from stepwell_shared.files.file import noting_files
from stepwell_shared.settings import load_settings
from stepwell_shared.values import BadValue, Shape, plain
from tests.support.sample_files import image, noise, pdf, photo


def refusal(make, *arguments):
    with pytest.raises(StepwellError) as caught:
        make(*arguments)
    assert caught.value.code == "INVALID_INPUT"
    return caught.value.message


@pytest.mark.parametrize("format", ["png", "jpeg", "webp", "gif"])
def test_an_image_is_known_by_its_bytes_and_not_by_its_name(format):
    info = File(image(format, (30, 20)), "invoice.pdf").info
    assert (info.media_type, info.width, info.height) == (f"image/{format}", 30, 20)


def test_a_pdf_has_its_pages_and_its_text_measured():
    info = File(pdf("one", "three")).info
    assert (info.media_type, info.pages, info.text_bytes) == ("application/pdf", 2, 8)


@pytest.mark.parametrize("text", ["<svg onload='alert(1)'/>", "<html>", "a,b\r\n1,é"])
def test_markup_is_only_ever_text(text):
    assert File(text.encode(), "drawing.svg").media_type == "text/plain"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "empty"),
        (image("BMP"), "not a whole PNG"),
        (b"PK\x03\x04zip", "not a whole PNG"),
        ("text".encode("utf-16"), "not a whole PNG"),
        (noise(40)[:-400], "broken image"),
        (image("JPEG", (300, 300))[:-500], "broken image"),
        (b"%PDF-1.7\nnothing", "broken PDF"),
        (pdf(*["page"] * 1001), "1,001 pages"),
        ("https://example.com/a.png", "give bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_type_or_a_broken_file_is_refused(data, words):
    assert words in refusal(File, data)


@pytest.mark.parametrize("side", [8001, 60_000])
def test_an_image_that_claims_to_be_vast_is_refused_before_it_is_decoded(side):
    small = image()
    head = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    vast = small[:12] + head + struct.pack(">I", zlib.crc32(head)) + small[33:]
    assert "pixels" in refusal(File, vast)


@pytest.mark.parametrize(
    "name", ["", "a\r\nSet-Cookie: b", "x" * 256, "\ud800", "gnp\u202e.exe", 1]
)
def test_a_name_is_one_line_of_text(name):
    assert "one line" in refusal(File, image(), name)


def test_only_an_ordinary_file_is_read_from_a_path(tmp_path):
    (tmp_path / "a\nb.png").write_bytes(image())
    assert File.from_path(tmp_path / "a\nb.png").name == "a_b.png"
    assert "No such file" in refusal(File.from_path, tmp_path / "missing")
    assert "not an ordinary file" in refusal(File.from_path, tmp_path)


class Claim(BaseModel):
    photo: File
    other: File | int | None = None


def test_a_file_is_its_id_in_json_with_or_without_a_declared_type():
    one, other, shape = photo(), photo("blue"), Shape(Claim)
    with noting_files() as noted:
        assert shape.dump(Claim(photo=one, other=3)) == {"photo": one.id, "other": 3}
        assert plain({"a": [other]}) == {"a": [other.id]}
    assert list(noted) == [one.id, other.id]
    assert shape.load({"photo": one.id}).photo == one


@pytest.mark.parametrize("given", ["/etc/hostname", "http://127.0.0.1/a.png", {"path": "a.png"}])
def test_a_path_or_an_address_is_never_taken_for_a_file(given):
    with pytest.raises(BadValue, match=r"photo: .*a file's id"):
        Shape(Claim).load({"photo": given})


@pytest.mark.parametrize("url", ["http://127.0.0.1/files", "s3://key:hunter2@bucket", "s3://"])
def test_a_store_s_url_is_checked_and_not_repeated(tmp_path, url):
    (tmp_path / "stepwell.toml").write_text(f'[files]\nurl = "{url}"\n')
    with pytest.raises(StepwellError, match=r"files\.url") as caught:
        load_settings(tmp_path)
    assert "hunter2" not in caught.value.message
