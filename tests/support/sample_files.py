"""Small files of each type, made when they are wanted."""

import random
from io import BytesIO

from PIL import Image

from stepwell import File


def image(format="PNG", size=(8, 6), colour="red"):
    Image.new("RGB", size, colour).save(written := BytesIO(), format)
    return written.getvalue()


def noise(side):
    """A PNG of about three bytes a pixel."""
    pixels = random.Random(side).randbytes(3 * side * side)
    Image.frombytes("RGB", (side, side), pixels).save(written := BytesIO(), "PNG", compress_level=0)
    return written.getvalue()


def pdf(*pages):
    """A PDF with these texts on its pages. Its readers find its objects without an index."""
    font = "/Resources << /Font << /F << /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    kids = " ".join(f"{3 + 2 * place} 0 R" for place in range(len(pages)))
    objects = ["<< /Type /Catalog /Pages 2 0 R >>"]
    objects.append(f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>")
    for text in pages:
        stream, contents = f"BT /F 1 Tf 10 10 Td ({text}) Tj ET", len(objects) + 2
        objects += [
            f"<< /Type /Page /Parent 2 0 R {font} /Contents {contents} 0 R >>",
            f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
        ]
    body = "".join(f"{number} 0 obj\n{one}\nendobj\n" for number, one in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF\n".encode()


def photo(colour="red", name="photo.png"):
    return File(image(colour=colour), name)


def file_keys(fleet):
    keys = fleet.keys()
    return {key for key in keys if key.startswith(("file", "blob:", "unowned-blobs"))}
