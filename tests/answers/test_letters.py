import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalrun.answers.letters import read_letter, read_letters

CITIES = ["Paris", "London", "New York", "Rome", "Oslo", "Bern", "Lima", "Kyiv", "Doha", "Baku"]


def letters(picks):
    return "".join(string.ascii_uppercase[at] for at in sorted(picks or ()))


@pytest.mark.parametrize(
    "reply",
    [
        "B",
        " b\n",
        "(B)",
        "[B]",
        "B)",
        "**B.**",
        "*B*",
        "Ｂ",
        "B. London",
        "B) London, since it is on the Thames.",
        "B is a prime",
        "B, because A is in France.",
        "B\n\nA is wrong, and so is C.",
        "B\nA city on the Thames.",
        "Option B",
        "B.London",
        "The answer is B. The wrong answer is A.",
        "The answer is B.\n\nOption A is correct only for France.",
        "The answer is B",
        "The answer is (b).",
        "The answer is: **B**",
        "The answer is B, not A.",
        "The answer is B and I am sure.",
        "The answer is B, A is wrong.",
        "The answer is B. A lot of people say C.",
        "The answer is not A. The answer is B.",
        "The correct option is B: London.",
        "**Answer:**\nB",
        "ANSWER: $B$",
        "I think the answer is B",
        "I think it's B.",
        "I would choose B.",
        "I'd go with option B here.",
        "A good guess would be (B).",
        "A is wrong. B is correct.",
        "Option A is incorrect, so option B is the best.",
        "\\boxed{B}",
        "$\\boxed{\\text{(B)}}$",
        "\\boxed{\\textbf{(B) } London}",
        "<answer>B</answer>",
        '{"answer": "B"}',
        "#### B",
        "London",
        "london.",
        "The answer is London.",
        "The capital of England is London.",
        "London is the capital of England.",
        "Answer: A\nNo, I misread.\nAnswer: b",
        "The answer is A. Wait, no, it's B.",
        "A. Actually, B.",
        "\\boxed{A} On second thought, the answer is B.",
        "A. Paris is in France.\nB. London is in England.\nC. New York is not.\n\nSo the answer is B.",
        "A. Paris: no\nB. London: yes\nC. New York: no\n\nB",
        "It lies on the Thames, which matches option B.",
        "The city on the Thames is:\n\n**B. London**",
        "答案是B",
        "答案：（B）",
        "故选B。",
        "正确答案为 B，因为A在法国。",
        "我认为选项B是正确的。",
        "不选A，选B",
        "The answer is ... B.",
        "Answer: $B",
        "Answer – B",
        "<B>",
        "The answer is _B_.",
        "✅ **Answer:** 👉 B",
        "**Answer:**\n\n> B",
        "Answer:\n- B",
        "## Answer\n\n### B",
        "{'answer': 'B'}",
        "\\boxed{\\text{\\textbf{B}}}",
        "\\boxed{\\displaystyle \\,B\\,}",
        "[[B]]",
        "[ANSWER]B[/ANSWER]",
        '{"reasoning": "A is in France.", "final_answer": "B"}',
        "Answer seems to be A.\n\nAnswer: B",
        "\\boxed{\\langle H\\rangle \\ll \\Delta E}\n\n**Answer: B**",
        "The answer is B, not A or C.",
        "The answer is B because neither A or C is English.",
        "The answer is (B).\n\nNow let's summarize all the answers:\nA. 25 N\nC. 15 N",
        "A. Paris is French.\nB. London is English.\n\nSo the city we want is:\n\n**B. London**",
        "1",
    ],
)
def test_letter_is_read(reply):
    assert read_letter(reply, CITIES) == 1


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I cannot answer that.",
        "I don't know.",
        "I'm not sure.",
        "A city in Europe.",
        "A Roman city, perhaps.",
        "The answer is a city in Europe.",
        "Answer: I think more data is needed.",
        "The answer is A or B.",
        "A, B",
        "Paris or London",
        "It is not London.",
        "B is wrong.",
        "A and B are wrong.",
        "Vitamin C is the best.",
        "The answer is not B.",
        "The answer is Z.",
        "The answer is A. No, the answer is Z.",
        "A. Paris\nB. London\nC. New York",
        "E = mc^2 is all I know.",
        "E.g. a city.",
        "We need the current (I) and the area (A).",
        "Both cities are large.",
        "17",
        "The answer is A, Paris; B, London; or C, New York.",
        "The answer is A - Paris or B - London.",
        "The answer is A (in France) or B (in England).",
        "The answer is B, or maybe C.",
        "The answer is B, the English one, or possibly option C.",
        "The correct answers are:\nA. Paris\nC. New York",
    ],
)
def test_reply_that_settles_on_nothing_is_unread(reply):
    assert read_letter(reply, CITIES) is None


@pytest.mark.parametrize(
    ("reply", "letter"),
    [("A", "A"), ("I", "I"), ("a", "A"), ("The answer is I.", "I"), ("A because it is French", "A")],
)
def test_a_and_i_are_letters_where_they_are_no_words(reply, letter):
    assert letters([read_letter(reply, CITIES)]) == letter


@pytest.mark.parametrize(
    ("choices", "reply", "index"),
    [
        (["no", "yes"], "Yes, it is plausible.", 1),
        (["no", "yes"], "No goalie does that. So the answer is no.", 0),
        (["no", "yes"], "No. That is a move in chess.", 0),
        (["false", "true"], "True", 1),
        (["negative", "positive"], "The sentiment is positive.", 1),
        (["negative", "positive"], "Sentiment: Negative", 0),
        (["negative", "positive"], "It is not positive.", None),
        (["spam", "not spam"], "This is not spam.", 1),
        (["2", "3", "4", "5"], "3", 1),
        (["2", "3", "4", "5"], "The answer is 4.0", 2),
        (["2", "4", "6", "8"], "3", None),
        (["B", "A", "AB", "O"], "A", 0),
        (["B", "A", "AB", "O"], "O", 3),
        (["B", "A", "AB", "O"], "AB", 2),
        (["C. elegans", "E. coli", "Yeast"], "The answer is C. elegans.", 0),
        (["a cat", "a dog"], "A dog", 1),
        (["x", "y", "A and B"], "The answer is A and B.", 2),
        (["(b)", "(c)", "(a)"], "The answer is (A)", 0),
        (["(b)", "(c)", "(a)"], "(A) (b)", 0),
        (["(b)", "(c)", "(a)"], "The answer is (a)", 2),
        (["b", "c", "a"], "A.", 0),
        (["①②", "①③", "②③"], "【答案】A. ①② B. ①③ C. ②③", None),
        (["$x^2$", "$x^3$"], "Answer: A. $x^2$ B. $x^3$", None),
        (["(B)", "(C)", "(A)"], "\\boxed{(A)}", 0),
        (["A or C", "x", "y"], "The answer is (A) A or C.", 0),
        (["red", "green", "blue"], "The answer is A, red; B, green; or C, blue.", None),
        (["red", "green", "blue"], "A is correct. B is correct. C is correct.", None),
    ],
)
def test_choice_is_read_by_its_text(choices, reply, index):
    assert read_letter(reply, choices) == index


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("A,C", "AC"),
        ("a, c", "AC"),
        ("A C", "AC"),
        ("AC", "AC"),
        ("A and C", "AC"),
        ("(A), (C)", "AC"),
        ('["A","C"]', "AC"),
        ("['A', 'C']", "AC"),
        ('{"choices":["A","C"]}', "AC"),
        ('```json\n{"choices": [\n  "A",\n  "C"\n]}\n```', "AC"),
        ('{"choices": [0, 2]}', "AC"),
        ("[0, 2]", "AC"),
        ("0,2", "AC"),
        ("Answer: B, D and E", "BDE"),
        ("The answers are B, D, and E.", "BDE"),
        ("Options A and C are correct.", "AC"),
        ("A is correct. B is wrong. C is correct.", "AC"),
        ("A) Paris, C) New York", "AC"),
        ("A. Paris\nC. New York", "AC"),
        ("The correct answers are:\nA. Paris\nC. New York", "AC"),
        ("Answer:\n- A\n- C", "AC"),
        ("\\boxed{A, C}", "AC"),
        ("\\boxed{A} and \\boxed{C}", "AC"),
        ("Paris and Rome", "AD"),
        ("答案是A、C", "AC"),
        ("答案：ACD", "ACD"),
        ("【答案】 AC <eoa>", "AC"),
        ("The answers are A, Paris; and C, New York.", "AC"),
        ("B is a prime", "B"),
        ("Answer: A, B\nOn reflection:\nAnswer: A", "A"),
        ("A or C", ""),
        ("A, Z", ""),
        ("I need a hint", ""),
    ],
)
def test_several_letters_are_read(reply, expected):
    assert letters(read_letters(reply, CITIES)) == expected


@given(
    st.sets(st.integers(0, 25), min_size=1),
    st.sampled_from([", ", ",", " and ", "、"]),
    st.sampled_from(["{}", "Answer: {}", "I think the answer is {}.", "\\boxed{{{}}}", "**{}**"]),
)
def test_any_set_of_26_options_is_read_back(picks, separator, form):
    choices = [f"choice number {at}" for at in range(26)]
    reply = form.format(separator.join(letters(picks)))
    assert read_letters(reply, choices) == picks
    assert read_letter(reply, choices) == (min(picks) if len(picks) == 1 else None)


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("So the answer is (B) K > 1.", "B"),
        ("Answer: \\( \\text{(A) } K < 0 \\)", "A"),
        ("Hence, 'Answer: A'", "A"),
        ("It must grow.\nThe stable range is option:\n\nB. K>1", "B"),
        ("The range, or the set of gains, is (C) Any gain.", "C"),
        ("The range that is not stable is (C) Any gain, or so", ""),
        ("It works with every gain (option C).", "C"),
        ("It must grow. The option letter is B.", "B"),
        ("The answer is (A) C", ""),
    ],
)
def test_a_letter_beside_its_choices_text(reply, letter):
    picked = read_letter(reply, ["K<0", "K>1", "Any gain"])
    assert letters(None if picked is None else [picked]) == letter
