"""Rows with images on the engines that load weights, held to stock transformers."""

import functools
import io
import json
from pathlib import Path

import pytest

from tests.support import models, vision

ROWS = [
    {"question": "What is shown?", "images": ["a.png"]},
    {"question": "What is shown?", "images": ["b.png"]},
    {"question": "Which is larger?", "images": ["b.png", "wide.png"]},
    {"question": "What is shown?", "images": []},
]
# Qwen scales none of these. vLLM would do that with torchvision, which rounds otherwise than Pillow.
SIZES = {"a.png": (56, 56), "b.png": (56, 56), "wide.png": (140, 56)}
FILES = {name: vision.picture(name, size) for name, size in SIZES.items()}
CHOICES = ["a red square", "two circles"]
TOKENS = 8


@pytest.fixture(scope="session")
def seeing(tmp_path_factory):
    return functools.cache(lambda name: vision.build(name, tmp_path_factory.mktemp("vision")))


@functools.cache
def stock(folder):
    """For each row, the greedy reply and the choices' log-probabilities."""
    import torch
    from PIL import Image
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor, found = AutoProcessor.from_pretrained(folder), []
    for row in ROWS:
        model = AutoModelForImageTextToText.from_pretrained(folder)
        parts = [{"type": "image", "image": Image.open(io.BytesIO(FILES[name]))} for name in row["images"]]
        turns = [{"role": "user", "content": [*parts, {"type": "text", "text": row["question"]}]}]
        prompt = processor.apply_chat_template(turns, add_generation_prompt=True)
        read = functools.partial(
            processor,
            images=[[each["image"] for each in parts]] if parts else None,
            add_special_tokens=False,
            return_tensors="pt",
        )
        inputs, start, sums = read(text=[prompt]), read(text=[prompt.rstrip()])["input_ids"].shape[1], []
        written = model.generate(**inputs, max_new_tokens=TOKENS, do_sample=False, repetition_penalty=1.0)
        for choice in CHOICES:
            whole = read(text=[f"{prompt} {choice}"])
            with torch.no_grad():
                logprobs = model(**whole).logits[0, start - 1 : -1].log_softmax(-1)
            sums.append(logprobs.gather(1, whole["input_ids"][0, start:, None]).sum().item())
        found.append(
            (processor.decode(written[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True), sums)
        )
    return found


def evaluators(bench):
    for name, content in FILES.items():
        (bench.folder / name).write_bytes(content)
    prompt = {"template": "{{ question }}"}
    asked = [row | {"target": "1"} for row in ROWS]
    chosen = [row | {"choices": CHOICES, "label": "A"} for row in ROWS]
    return (
        bench.evaluator("key2_qa", asked, "asked", prompt=prompt, generation={"maxTokens": TOKENS}),
        bench.evaluator("key3_q_choices_a", chosen, "chosen", prompt=prompt),
    )


def check(bench, folder, engine):
    outcome = bench.run(*evaluators(bench), model={"name": folder, "engine": engine})
    replies, sums = zip(*stock(folder), strict=True)
    assert len(set(replies)) > 2
    assert [sample["generated_ans"] for sample in outcome.samples_of("asked")] == list(replies)
    scored = [
        sample["eval_details"]["ll_choice_acc"]["loglikelihoods"] for sample in outcome.samples_of("chosen")
    ]
    assert scored == [pytest.approx(each, abs=2e-3) for each in sums]


@pytest.mark.model
def test_replies_and_likelihoods_equal_stock_transformers(bench, seeing, engine_name, monkeypatch):
    vision.leave_out_video(monkeypatch)
    check(bench, seeing("qwen2-vl"), engine_name)


@pytest.mark.model
@pytest.mark.parametrize("name", ["gemma3", "llava"])
def test_other_architectures_and_a_reply_in_several_steps(bench, seeing, infer_here, monkeypatch, name):
    monkeypatch.setattr("evalrun.engines.torch.vision._TOKENS_A_STEP", 5)
    check(bench, seeing(name), "torch")


@pytest.fixture(scope="module")
def smolvlm(tmp_path_factory):
    """Its released files, but with an image as one tile and not seventeen."""
    folder = tmp_path_factory.mktemp("smolvlm")
    for file in Path(models.download("HuggingFaceTB/SmolVLM-256M-Instruct")).iterdir():
        (folder / file.name).symlink_to(file)
    settings = json.loads((file := folder / "preprocessor_config.json").read_text())
    file.unlink()
    file.write_text(json.dumps(settings | {"size": {"longest_edge": 512}}))
    return str(folder)


def lettering(mode, ground):
    from PIL import Image, ImageDraw

    image = Image.new(mode, (256, 128), ground)
    pen = ImageDraw.Draw(image)
    pen.fontmode = "1"  # no pixel is partly transparent
    pen.text((30, 25), "river", "black", font_size=80)
    return image


@pytest.mark.model
def test_a_released_model_reads_black_on_a_transparent_ground_as_stock_reads_it_on_white(
    bench, smolvlm, infer_here
):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    lettering("RGBA", (0, 0, 0, 0)).save(bench.folder / "word.png")
    row, words = {"question": "Which word is written here?", "images": "word.png"}, ["River", "House"]
    prompt = {"template": "{{ question }}"}
    outcome = bench.run(
        bench.evaluator(
            "key2_qa", [row | {"target": "river"}], "asked", prompt=prompt, generation={"maxTokens": 9}
        ),
        bench.evaluator(
            "key3_q_choices_a", [row | {"choices": words, "label": "A"}], "chosen", prompt=prompt
        ),
        model={"name": smolvlm},
    )

    processor = AutoProcessor.from_pretrained(smolvlm)
    parts = [{"type": "image", "image": lettering("RGB", "white")}, {"type": "text", "text": row["question"]}]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": parts}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    written = AutoModelForImageTextToText.from_pretrained(smolvlm, dtype="float32").generate(
        **inputs, max_new_tokens=9, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    reply = processor.decode(written.sequences[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    tokens = [
        token for word in words for token in processor.tokenizer.encode(f" {word}", add_special_tokens=False)
    ]
    [asked], [chosen] = outcome.samples_of("asked"), outcome.samples_of("chosen")
    assert "river" in reply.lower()
    assert asked["generated_ans"].strip() == reply.strip()
    assert chosen["eval_details"]["ll_choice_acc"]["loglikelihoods"] == pytest.approx(
        written.logits[0][0].log_softmax(-1)[tokens].tolist(), abs=2e-3
    )
