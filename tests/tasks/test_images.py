"""How rows name images, and what an endpoint is sent. tests/engines has the models that see them."""

import base64
import hashlib
import io
import json
import random
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image

from evalrun.core import images
from evalrun.core.errors import InvalidRow
from evalrun.evaluators.builtin.rows.images import _as_sent
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import served
from tests.support.vision import picture

RED, BLUE = picture(1), picture(2, kind="JPEG")
ROW = {"question": "What is it?", "target": "1"}


def uri(content, kind="png"):
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def sent_images(request):
    parts = [
        part
        for each in request.body["messages"]
        if isinstance(each["content"], list)
        for part in each["content"]
    ]
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


@pytest.fixture
def server():
    with ScriptedEndpoint(lambda _: chat("1")) as running:
        yield running


def run(bench, server, rows, **fields):
    return bench.run(
        bench.evaluator("key2_qa", rows, metrics=["exact_match"], **fields),
        model=served(server, revision="1"),
    )


def test_an_image_is_keyed_by_its_content_however_it_is_named(bench, server, bucket, s3_server):
    (bench.folder / "a b.png").write_bytes(RED)
    s3_server.client().put_object(Bucket=bucket.removeprefix("s3://"), Key="x", Body=RED)
    names = [
        "a b.png",
        ["./a b.png", None, ""],
        f"{bucket}/x",
        uri(RED),
        base64.b64encode(RED).decode(),
        '["a b.png"]',
    ]
    ids = set(run(bench, server, [ROW | {"images": each} for each in names]).column("eval_id"))
    rows = [ROW | {"image": {"bytes": RED, "path": "gone.png"}, "raw": [RED]}]
    pq.write_table(pa.Table.from_pylist(rows), bench.folder / "a.parquet")
    for column in ("image", "raw"):
        [sample] = run(bench, server, "a.parquet", keys={"images": column}).samples
        assert {sample["eval_id"]} == ids
        assert sample["raw"] == [f"sha256:{hashlib.sha256(RED).hexdigest()}"]
    assert list(map(sent_images, server.requests)) == [[uri(RED)]]

    (bench.folder / "a b.png").write_bytes(BLUE)
    assert not ids & set(run(bench, server, [ROW | {"images": "a b.png"}]).column("eval_id"))
    assert sent_images(server.requests[1]) == [uri(BLUE, "jpeg")]


def test_examples_show_their_images_and_other_formats_become_png(bench, server):
    examples = bench.rows([ROW | {"images": uri(RED)}], "examples.jsonl")
    run(
        bench,
        server,
        [ROW | {"images": uri(picture(1, kind="BMP"))}],
        prompt={"fewShot": {"uri": examples, "count": 1}},
    )
    first, second = sent_images(*server.requests)
    converted = Image.open(io.BytesIO(base64.b64decode(second.removeprefix("data:image/png;base64,"))))
    assert (first, converted.tobytes()) == (uri(RED), Image.open(io.BytesIO(RED)).tobytes())


def huge():
    Image.new("1", (8000, 8000)).save(content := io.BytesIO(), "PNG")
    return uri(content.getvalue())


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (lambda: "gone.png", "there is no"),
        (lambda: "task.jsonl", "is no whole image"),
        (lambda: uri(RED[:-40]), "is no whole image"),
        (lambda: "data:;base64,A", "broken base64"),
        (lambda: "x" * 5000, "there is no"),
        (lambda: "ftp://host/a.png", "neither a path"),
        (lambda: 3, "must hold URIs or bytes"),
        (lambda: ["a.png"] * 300, "the limit is 256"),
        (huge, "more than 50,000,000 pixels"),
    ],
)
def test_a_bad_image_makes_its_row_invalid(bench, server, value, words):
    assert words in run(bench, server, [ROW | {"images": value()}]).refusal()


def test_a_recorded_reply_is_scored_without_its_image(bench):
    outcome = bench.score("key2_qa", [ROW | {"images": "gone.png", "reply": "1"}], metrics=["exact_match"])
    assert (outcome.values, outcome.result["notes"]["image_unread"]) == ({"exact_match": 1}, 1)


def test_a_sample_reads_only_its_own_images(bench, server):
    rows = [ROW | {"images": uri(picture(n))} for n in range(6)]
    assert run(bench, server, rows, dataset={"sample": {"count": 2}}).result["valid"] == 2
    assert len(list(bench.folder.rglob("*.image"))) == 2


def test_models_that_cannot_see_are_refused_in_prepare(bench, server):
    choices = bench.evaluator(
        "key3_q_choices_a", [ROW | {"images": uri(RED), "choices": ["a", "b"], "label": "A"}]
    )
    assert "Use the metric letter_acc" in bench.validate(choices, model=served(server)).refusal()
    (model := bench.folder / "model").mkdir()
    (model / "model.safetensors").touch()
    (model / "tokenizer.json").write_text("{}")
    (model / "config.json").write_text('{"max_position_embeddings": 1024}')
    (model / "tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ messages[0].content }}"}))
    assert "has no image processor" in bench.validate(choices, model={"name": str(model)}).refusal()
    (model / "preprocessor_config.json").write_text("{}")
    assert "the chat template shows none" in bench.validate(choices, model={"name": str(model)}).refusal()
    parts = "{% for part in messages[0].content %}{{ part.text or '<image>' }}{% endfor %}"
    (model / "chat_template.json").write_text(json.dumps({"chat_template": parts}))
    assert "<image>Question: What is it?" in bench.validate(choices, model={"name": str(model)}).out


def saved(image, kind, **settings):
    image.save(content := io.BytesIO(), kind, **settings)
    return content.getvalue()


def halves(mode, left, right):
    image = Image.new(mode, (32, 16), left)
    image.paste(Image.new(mode, (16, 16), right), (16, 0))
    return image


def numbers(dtype, left, right):
    return Image.fromarray(np.array([[left] * 16 + [right] * 16] * 16, dtype))


def palette():
    image = halves("P", 0, 1)
    image.putpalette([0, 0, 0, 0, 0, 0])
    return image


def turned(kind):
    """Stored on its side, as by a camera that was held upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(halves("RGB", "black", "white").rotate(90, expand=True), kind, exif=exif)


BLACK, GREY, WHITE = (0, 0, 0), (128, 128, 128), (255, 255, 255)
INK = halves("RGBA", (0, 0, 0, 255), (0, 0, 0, 0))
# Each file, and the colours that a person sees in its left and its right half.
SEEN = {
    **{f"ink {kind}": (saved(INK, kind, lossless=True), BLACK, WHITE) for kind in ("PNG", "TIFF", "WEBP")},
    "grey ink": (saved(halves("LA", (0, 255), (0, 127)), "PNG"), BLACK, GREY),
    "white ink": (saved(halves("RGBA", (*WHITE, 255), (*WHITE, 0)), "PNG"), WHITE, BLACK),
    "nothing": (saved(halves("RGBA", (0, 0, 0, 0), (9, 9, 9, 0)), "PNG"), WHITE, WHITE),
    **{f"palette {kind}": (saved(palette(), kind, transparency=1), BLACK, WHITE) for kind in ("PNG", "GIF")},
    "hidden colour": (saved(halves("RGB", BLACK, (1, 2, 3)), "PNG", transparency=(1, 2, 3)), BLACK, WHITE),
    **{f"16 bits {k}": (saved(numbers("u2", 32896, 65535), k), GREY, WHITE) for k in ("PNG", "TIFF")},
    "16 bits, big-endian": (saved(numbers(">u2", 0, 32896), "TIFF"), BLACK, GREY),
    "16 bits, hidden": (saved(numbers("u2", 32896, 7), "PNG", transparency=7), GREY, WHITE),
    "16 bits, white is zero": (saved(numbers("u2", 65535, 0), "TIFF", tiffinfo={262: 0}), BLACK, WHITE),
    "12 bits in 16": (saved(numbers("u2", 2056, 4095), "TIFF"), GREY, WHITE),
    "signed": (saved(numbers("i4", -1000, 3000), "TIFF"), BLACK, WHITE),
    "floats to 1": (saved(numbers("f4", 0, 0.502), "TIFF"), BLACK, GREY),
    "floats to 255": (saved(numbers("f4", np.nan, 128), "TIFF"), BLACK, GREY),
    "floats just past 1": (saved(numbers("f4", 0, 1.02), "TIFF"), BLACK, WHITE),
    **{
        f"CMYK {kind}": (saved(halves("CMYK", (0, 255, 255, 0), (0, 0, 0, 0)), kind), (255, 0, 0), WHITE)
        for kind in ("JPEG", "TIFF")
    },
    "damaged profile": (saved(halves("CMYK", (0, 0, 0, 255), 0), "TIFF", icc_profile=b"x"), BLACK, WHITE),
    **{f"turned {kind}": (turned(kind), BLACK, WHITE) for kind in ("JPEG", "PNG", "WEBP")},
}


def colours(image):
    assert image.size == (32, 16)
    return [pytest.approx(image.getpixel((x, 8)), abs=3) for x in (4, 28)]


def received(request):
    [sent] = sent_images(request)
    return Image.open(io.BytesIO(base64.b64decode(sent.partition(",")[2])))


def test_every_reader_gets_what_a_person_sees_under_a_key_that_no_wrong_reading_had(bench, server):
    """The server may drop transparency and metadata, as llama.cpp does, or apply both."""
    files = {name: content for name, (content, *_) in SEEN.items()}
    rows = [{"question": name, "target": "1", "images": uri(each)} for name, each in files.items()]
    run(bench, server, rows, prompt={"template": "{{ question }}"})

    sent = {each.body["messages"][-1]["content"][-1]["text"]: received(each) for each in server.requests}
    expected = {name: list(sides) for name, (_, *sides) in SEEN.items()}
    assert {name: colours(image) for name, image in sent.items()} == expected
    assert {(each.format, each.mode, len(each.getexif())) for each in sent.values()} == {("PNG", "RGB", 0)}
    assert {name: colours(images.decoded(each)) for name, each in files.items()} == expected
    given = {name: images.as_file(Image.open(io.BytesIO(each))) for name, each in files.items()}
    assert {name: colours(Image.open(io.BytesIO(each))) for name, each in given.items()} == expected
    copies = {file.stem for file in bench.folder.rglob("*.image")}
    assert len(copies) == len(files)
    assert not copies & {hashlib.sha256(each).hexdigest() for each in files.values()}


def test_an_image_that_was_always_read_rightly_keeps_its_key_and_its_pixels(bench, server):
    opaque = halves("RGBA", (9, 9, 9, 255), (*WHITE, 255))
    files = [saved(opaque, "PNG"), *(picture(1, kind=kind) for kind in ("WEBP", "GIF", "TIFF"))]
    run(bench, server, [ROW | {"images": uri(each)} for each in files])

    for content in files:
        [copy] = bench.folder.rglob(f"{hashlib.sha256(content).hexdigest()}.image")
        ours, theirs = Image.open(copy), Image.open(io.BytesIO(content))
        assert (ours.format, ours.convert("RGB").tobytes()) == ("PNG", theirs.convert("RGB").tobytes())


def test_a_turned_tiff_is_turned_once_and_a_large_photograph_stays_a_jpeg(bench, server, monkeypatch):
    monkeypatch.setattr("evalrun.evaluators.builtin.rows.images._LARGEST_PHOTOGRAPH_AS_PNG", 10)
    run(bench, server, [ROW | {"images": uri(turned(kind))} for kind in ("TIFF", "JPEG")])
    sent = {image.format: colours(image) for image in map(received, server.requests)}
    assert sent == {"PNG": [BLACK, WHITE], "JPEG": [BLACK, WHITE]}


def test_further_pages_are_named_in_the_summary(bench, server):
    pages = saved(halves("RGB", BLACK, WHITE), "TIFF", save_all=True, append_images=[INK])
    assert "Only the first is shown" in str(run(bench, server, [ROW | {"images": uri(pages)}]).summary)
    assert colours(received(*server.requests)) == [BLACK, WHITE]


def test_damaged_metadata_is_passed_over():
    content = saved(halves("RGB", BLACK, WHITE), "PNG", exif=b"Exif\0\0no TIFF header")
    assert colours(images.decoded(_as_sent(content, "", "")[1])) == [BLACK, WHITE]


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_is_an_invalid_row_or_an_image(monkeypatch):
    monkeypatch.setattr("evalrun.evaluators.builtin.rows.images.MOST_PIXELS", 10**5)
    draw = random.Random(0)
    for content, *_ in list(SEEN.values()) * 40:
        damaged = bytearray(content)
        for _ in range(draw.randint(1, 3)):
            damaged[draw.randrange(min(200, len(damaged)))] = draw.randrange(256)
        with suppress(InvalidRow):
            assert images.decoded(_as_sent(bytes(damaged), "", "")[1]).mode == "RGB"
