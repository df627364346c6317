import subprocess
import sys
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalrun.answers.match import Match
from evalrun.answers.math import judge_math, same_answer

RIGHT = [
    ("18", "18"),
    ("18", "She makes $18.00 a day."),
    ("18", "The answer is 18, because 9 eggs sell for $2 each."),
    ("18", "The answer is **18** dollars (9 eggs at $2)."),
    ("18", "**Final Answer:** $18\n\nLet me know if you need 1 more."),
    ("18", "### Final Answer\n\n$$\n18\n$$"),
    ("18", "Answer: 16 - 7 = 9 eggs are left.\nThey bring 9 * 2 = 18 dollars."),
    ("18", "Answer: Let's think step by step. She has 9 eggs. She makes $18."),
    ("18", "#### Step 1\nShe has 9 eggs.\n#### 2. Sell them\nShe makes $18."),
    ("18", "\\boxed{17}. Wait, I miscounted. The answer is 18."),
    ("18", "So \\boxed{18}. The answer is in dollars, not in 100s of cents."),
    ("18", "It is 18, not 19."),
    ("18", "He is an 18-year-old."),
    ("18", "She earns $18/day."),
    ("18", "9 * 2 = <<9*2=18>>18"),
    ("18", "所以她每天赚18美元。"),
    ("18", "答案是：１８"),
    ("18", "<answer>18</answer>"),
    ("18", '{"answer": 18, "confidence": 0.9}'),
    ("18", "The total is 18!"),
    ("18", "Total:18"),
    ("18", "In 2020, 18 people came."),
    ("18", "She has 9 and makes \\$18 (that is 18)."),
    ("18", "Janet makes **$18** by selling 9 eggs."),
    ("18", "The answer is 9 * 2 = 18. She has 3 ducks."),
    ("18", "The price rose from 15 to 18."),
    ("18", "18<|endoftext|>"),
    ("12,5", "It weighs 12.5 kg."),
    ("1.234,5", "1234.5"),
    ("1\u00a0234,5", "1234.5"),
    ("1.234.567", "1234567"),
    ("6-", "-6"),
    ("3e8", "3 × 10⁸ m/s"),
    ("x = 4", "x = 4. Check: 2(4) + 3 = 11."),
    ("(2, \\infty)", "x > 2"),
    ("\\infty", "The limit is infinity."),
    ("Guido", "Python was created by Guido in 1991."),
    ("Paris", "It is Paris. The answer is based on my knowledge."),
    (" 18 ", "Eighteen."),
    ("She sells 9.\n#### 1,800", "1800"),
    ("So it is $\\boxed{\\frac{1}{2}}$.", "0.5"),
    ("2 * 9 = 18\nA: 18", "18"),
    ("-6", "It falls to −6 degrees."),
    ("-6", "The balance is -$6."),
    ("1000", "1e3"),
    ("1000", "It costs 1 000 euros."),
    ("1500000", "That makes 1.5 million people."),
    ("1/3", "0.333333"),
    ("\\frac{3}{2}", "It takes 1 1/2 hours."),
    ("1\\frac{1}{4}", "1.25"),
    ("0.5", "½"),
    ("25\\%", "25"),
    ("25%", "0.25"),
    ("10", "She saves 10%."),
    ("5 km", "It is 5 kilometres away."),
    ("5", "It is 5m long."),
    ("48^\\circ", "The angle is 48°."),
    ("300,000 km/s", "About 300000 km/s."),
    ("3 \\times 10^8", "300000000"),
    ("x = 4", "4"),
    ("x = 4", "x=4"),
    ("x = 4", "So $x = \\frac{8}{2} = 4$."),
    ("x = 4", "The value of x is 4."),
    ("x = 4", "4 is the value of x."),
    ("4", "x = 4"),
    ("2x+y-7=0", "2x+y-7=0"),
    ("2x+y-7=0", "The line is y = 7 - 2x."),
    ("y = 2x + 3", "3 + 2x"),
    ("x = 1 or x = 2", "x = 2 or x = 1"),
    ("1, 2", "The roots are 2 and 1."),
    ("1, 2", "\\boxed{2} and \\boxed{1}"),
    ("x = 1, y = 2", "So y = 2 and x = 1."),
    ("\\sqrt{2}", "It is sqrt(2)."),
    ("2\\sqrt{2}", "√8"),
    ("7\\pi", "The area is 7π square units."),
    ("7\\pi", "\\boxed{7\\pi \\text{ cm}^2}"),
    ("7\\pi", "It is $7\\pi \\approx 21.99$."),
    ("x^2 + 2x + 1", "(x + 1)**2"),
    ("2xy", "2yx"),
    ("a + b", "The sum is b + a."),
    ("[4, 9]", "[4, 9]"),
    ("(3, 4]", "The interval is $\\left(3,4\\right]$."),
    ("(-1, 0)", "The vertex is (-1,0)."),
    ("\\frac{1}{3^{40}}", "\\boxed{3^{-40}}"),
    ("0", "\\boxed{\\sin^2(1) + \\cos^2(1) - 1}"),
    ("120", "\\boxed{5!}"),
    ("(B)", "So the answer is B."),
    ("\\text{(C)}", "\\boxed{\\textbf{(C)}\\ 12}"),
    ("K", "The symbol of potassium is K."),
    ("Paris", "Paris"),
    ("Paris", " paris."),
    ("Paris", "The capital of France is Paris."),
    ("Paris", "The capital of France is **Paris**, which lies on the Seine."),
    ("Paris", "Paris is the capital of France."),
    ("Paris", "Sure! The capital is Paris. It is known for the Louvre."),
    ("Paris", "Paris\n\nQuestion: What is the capital of Italy?"),
    ("Paris", "The capital is not Lyon, it is Paris."),
    ("Paris", "France is in Europe. So its capital is Paris."),
    ("Paris", "The capital of France is:\n\nParis"),
    ("Paris", "\\boxed{\\text{Paris}}"),
    ("巴黎", "法国的首都是巴黎。"),
    ("São Paulo", "It is Sa\u0303o Paulo."),
    ("J. K. Rowling", "It was written by J. K. Rowling."),
    ("The Beatles", "The answer is Beatles."),
    ("Gone with the Wind", "The film is Gone with the Wind."),
    ("Love Is Blind", "The show is Love Is Blind."),
    ("To be or not to be", "The answer is: To be or not to be."),
    ("H2O", "The formula of water is H₂O."),
    ("C++", "It is written in C++."),
    ("Apollo 11", "The mission was Apollo 11."),
    ("14 December 1972", "They left on 14 December 1972."),
    ("12/25/1937", "The date is 12/25/1937."),
    ("4:30", "They arrive at 4:30."),
    ("yes", "Yes, that is plausible."),
    ("\\text{Evelyn}", "We get $\\text{Evelyn}$."),
]

WRONG = [
    ("8", "48"),
    ("5!", "5"),
    ("23", "2³"),
    ("11/2", "1 1/2"),
    ("18", "It is between 17 and 18."),
    ("5", "It is less than 5."),
    ("5", "It takes 5 and a half hours."),
    ("100°C", "100°F"),
    ("5 km/h", "5 km/s"),
    ("52_8", "52_9"),
    ("1 2 3", "6"),
    ("18", "1"),
    ("-6", "6"),
    ("6", "The result is -6."),
    ("5", "1.5"),
    ("2", "2x"),
    ("2", "It is 2 pi."),
    ("2x", "2"),
    ("4t", "4"),
    ("5", "5 million"),
    ("5 km", "It is 5 m away."),
    ("5", "4 or 5"),
    ("4", "The answer is 4 or 5."),
    ("4", "The answer is 4, 5."),
    ("5", "It could be 4 or 5."),
    ("5", "\\boxed{4} or \\boxed{5}"),
    ("5", "The answer is not 5."),
    ("5", "The answer is 5. No: the answer is 6."),
    ("5", "x > 5"),
    ("1/3", "0.3333"),
    ("0.0000001", "0.0000002"),
    ("12345678901234567890", "12345678901234567891"),
    ("\\frac{1}{3^{40}}", "\\boxed{\\frac{1}{3^{41}}}"),
    ("10^{-9}", "0.000000002"),
    ("x = 4", "y = 4"),
    ("x = 4", "So y = 4."),
    ("2x+y-7=0", "5x-y+1=0"),
    ("2x+y-7=0", "0"),
    ("(-1, 0)", "0"),
    ("(-1, 0)", "(0, -1)"),
    ("[4, 9]", "4"),
    ("[4, 9]", "9"),
    ("(3, 4]", "(3, 4)"),
    ("1, 2", "2"),
    ("2", "x = 1 or x = 2"),
    ("25π", "25"),
    ("(B)", "The answer is (C)."),
    ("A", "A cat."),
    ("listen", "silent"),
    ("listen", "\\boxed{silent}"),
    ("Paris", "not Paris"),
    ("Paris", "The capital is not Paris."),
    ("Paris", "It can't be Paris."),
    ("Paris", "Paris is not the capital."),
    ("Paris", "Paris or London"),
    ("Paris", "It is in London or in Paris."),
    ("Paris", "The capital is Paris or London."),
    ("Paris", "Is it Paris?"),
    ("Paris", "Parisian"),
    ("Paris", "The capital is Lyon, far from Paris."),
    ("Paris", "The capital is Lyon. The largest city is Paris."),
    ("Paris", "Paris is the largest city, but the capital is Lyon."),
    ("Paris", "It is Paris. Actually, it is Lyon."),
    ("York", "It is New York."),
    ("C++", "C"),
    ("Apollo 11", "11"),
    ("Apollo 11", "Apollo 13"),
    ("14 December 1972", "14"),
    ("4 July", "4 June"),
    ("12/25/1937", "24/50/3874"),
    ("1914-1918", "1939-1943"),
    ("2020-01-02", "2020-02-01"),
    ("4:30", "2:15"),
    ("yes", "No, yes would be wrong."),
]


@pytest.mark.parametrize(("gold", "reply"), RIGHT)
def test_right_answer_passes(gold, reply):
    match = judge_math(reply, [gold])
    assert match.correct, match


@pytest.mark.parametrize(("gold", "reply"), WRONG)
def test_wrong_answer_fails(gold, reply):
    match = judge_math(reply, [gold])
    assert not match.correct, match


@pytest.mark.parametrize("reply", ["", " \n", "I cannot tell.", "\\boxed{}"])
def test_reply_without_a_number_is_unparsed(reply):
    assert judge_math(reply, ["18"]) == Match(None, False)


def test_wrong_reply_still_shows_what_was_read():
    assert judge_math("She makes $26 a day.", ["18"]) == Match("$26", False)
    assert judge_math("The capital is Lyon.", ["Paris"]) == Match("Lyon", False)


def test_any_gold_suffices():
    assert judge_math("It is Guido.", ["1991", "Guido van Rossum", "Guido"]) == Match("Guido", True)


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("0.5", "\\frac{1}{2}", True),
        ("$1,000", "1000", True),
        ("x = 4", "4", True),
        ("\\sqrt{8}", "2\\sqrt2", True),
        ("Paris", "paris", True),
        ("seven", "7", True),
        ("B", "C", False),
        ("18", "180", False),
        ("listen", "silent", False),
    ],
)
def test_votes_are_pooled_by_value(a, b, same):
    assert same_answer(a, b) is same
    assert same_answer(b, a) is same


@given(
    st.integers(-(10**12), 10**12),
    st.integers(-(10**12), 10**12),
    st.sampled_from(
        ["{}", "{:,}", "It is {:,} apples.", "3 and 4 make \\boxed{{{}}}.", "7\n#### {}", "x = {}.0"]
    ),
)
def test_integers_are_right_exactly_when_equal(gold, other, form):
    assert judge_math(form.format(gold), [str(gold)]).correct
    assert judge_math(form.format(other), [str(gold)]).correct == (other == gold)
    assert not judge_math(form.format(gold + 1), [str(gold)]).correct


@given(st.fractions(max_denominator=10**30), st.integers(1, 99))
def test_fractions_are_compared_by_value(value, factor):
    gold = f"\\frac{{{value.numerator}}}{{{value.denominator}}}"
    assert judge_math(f"{value.numerator * factor}/{value.denominator * factor}", [gold]).correct
    assert not judge_math(str(value + Fraction(1, 10**40)), [gold]).correct


def test_numbers_and_words_do_not_load_sympy():
    program = """
import sys
from evalrun.answers.math import judge_math
for reply, gold in [("So 9 * 2 = $18.", "#### 18"), ("It is 3/4.", "0.7"), ("It is Lyon.", "Paris")]:
    judge_math(reply, [gold])
sys.exit("sympy" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_library_sets_no_alarm_that_would_turn_slow_into_wrong(monkeypatch):
    alarms = []
    monkeypatch.setattr("signal.alarm", alarms.append)
    assert judge_math("\\boxed{(z - 7)(z + 7)}", ["z^2 - 49"]).correct
    assert alarms == []


@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [
        ('{"reasoning": "2 * 24 = 48", "answer": "48g"}', "48", "24"),
        ('{"final_answer": "€77", "steps": 3}', "77", "3"),
        ('{"answer": "\\\\frac{1}{2}"}', "0.5", "2"),
        ('{"answer": "\\frac{1}{2}"}', "0.5", "2"),
        ("{'answer': '18 eggs', 'steps': 3}", "18", "3"),
        ("### Answer\n18\n\nThat took 3 steps.", "18", "3"),
        ("✅ **Final Answer:**\n\n> **18**", "18", "-18"),
        ("The answer is *18*.", "18", "8"),
        ("__18__", "18", "8"),
        ("\\boxed{\\color{red}{18}}", "18", "8"),
        ("\x08oxed{18} in 2 ways", "18", "2"),
        ("It is –5", "-5", "5"),
        ("It is \u20115", "-5", "5"),
        ("It is 70\u202f000 dollars", "70000", "70"),
        ("Answer: m+n = 256+37 = 293", "293", "256"),
        ("Answer: 2:00 pm", "2", "200"),
        ("Answer: 2:30 pm", "2:30 pm", "2"),
        ("0.00001", "1e-05", "1e-06"),
    ],
)
def test_answer_is_read_through_its_formatting(reply, right, wrong):
    assert [judge_math(reply, [gold]).correct for gold in (right, wrong)] == [True, False]


@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [
        ("There are two cups on the shelf.", "2", "1"),
        ("There are 3 towns with fewer than 40 people.", "3", "40"),
        ("There are two lines below 0.", "2", "0"),
        ("There are 5 cars and 3 vans making 8", "8", "5"),
        ("There are 2 million people.", "2000000", "2"),
        ("There are 15 trees. After planting there are 21.", "21", "15"),
    ],
)
def test_a_sentence_that_counts(reply, right, wrong):
    assert [judge_math(reply, [gold]).correct for gold in (right, wrong)] == [True, False]
