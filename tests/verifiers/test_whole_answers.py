"""An answer is a whole expression. Each case names the gold that a text earns, and those that it must not."""

import json
import time
from itertools import combinations

import pytest

from cort_jax.instruments.score import score
from cort_jax.verifiers.answers import extract_answer, gold_answer
from cort_jax.verifiers.equivalence import answer_classes, compare_answers
from cort_jax.verifiers.symbolic import Verdict

# The response, the gold that it earns (None if it earns none), and golds that it does not.
TAGGED = [
    ("<answer>\n5\\sqrt{2}\n</answer>", r"\sqrt{50}", "2", "5"),
    ("<answer>(4, 9)</answer>", "(4,9)", "9", "(9,4)"),
    ("<answer>B</answer>", "B", "C"),
    ("<answer>(B) 12 apples</answer>", "B", "C"),
    ("<ANSWER> $x^3-1$ </ANSWER>", "-1+x^3", "1", "-1"),
    ("The answer is 4. \\boxed{5}\n#### 6\n<answer>7</answer> That took 3 steps.", "7", "3", "4", "5", "6"),
    ("<answer>3</answer> No: <answer>4</answer>", "4", "3"),
    ("<answer>3</answer> is in <answer> tags, 2 of them.", "3", "2"),
    ("So 6 + 6.\n<answer>\\frac{\\pi}{12}", r"\pi/12", "12"),
    ("<answer>So it is $\\boxed{9}$, in 2 ways.</answer>", "9", "2"),
    ("<answer>The answer is 9.</answer>", "9"),
    ("<answer>She has 18 eggs left.</answer>", "18"),
    ("<answer>18 eggs in 3 days</answer>", "18", "3"),
    ("<answer>The area is 4√3.</answer>", r"4\sqrt3", "3", "4"),
    ("<answer>3 or 4</answer>", "4, 3", "3", "4"),
    ("<answer>3\n4</answer>", "4, 3", "3", "4"),
    ("<answer>5 apples or 6 apples</answer>", "5, 6", "5", "6"),
    ("<answer>5 is not possible</answer>", None, "5"),
    ("<answer>8 or more</answer>", "8 or more", "8"),
    ("<answer>at least 8</answer>", "at least 8", "8"),
    ("Try 5.<answer>no solution</answer>", r"\text{No solution}", "5"),
    ("<answer>\\[\n\\frac{1}{2}\n\\]</answer>", "0.5", "2"),
    ("<answer>The roots are 3 and 8.</answer>", "8, 3", "8"),
    ("<answer>The correct option is (C).</answer>", "C"),
    ("<answer>**12**</answer>", "12"),
    ("It is 12. <answer></answer>", "12"),
]
UNMARKED = [
    ("It takes 10-15 minutes.", "10 to 15 minutes", "10", "15", "-5"),
    ("It is from 3 to 7.", "3 to 7", "3", "7"),
    ("So it is 2^10", "1024", "10", "2"),
    ("The answer is at most 5.", None, "5"),
    ("It is 4, since 5 is not possible.", "4", "5"),
    (r"So the side is $5\sqrt{13}$.", r"5\sqrt{13}", "13", "5"),
    (r"So the side is \(5\sqrt{13}\) cm.", r"5\sqrt{13}", "13", "5"),
    (r"So the side is 5\sqrt{13} units.", r"5\sqrt{13}", "13", "5"),
    (r"So the side is 5$\sqrt{13}$.", r"5\sqrt{13}", "13", "5"),
    ("So the side is 5√13.", r"5\sqrt{13}", "13", "5"),
    ("So the side is 5 * sqrt(13).", r"5\sqrt{13}", "13", "5"),
    ("So the side is the square root of 13.", r"\sqrt{13}", "13"),
    ("So we get\n\\[\nA = 5\\sqrt{13}\n\\]", r"5\sqrt{13}", "13"),
    ("So we get\n$$\n\\frac{x}{2}\n+ 7\n$$\nas required.", "x/2+7", "7"),
    ("So we get\n\\[\\begin{aligned}\ny &= 3 + 4 \\\\\n&= 7\n\\end{aligned}\\]", "7", "4"),
    ("We get\n$$\\begin{pmatrix}\n1 \\\\\n7\n\\end{pmatrix}$$", r"\begin{bmatrix}1\\7\end{bmatrix}", "7"),
    ("The area is 16π.", r"16\pi", "16"),
    ("The area is 16 pi square units.", r"16\pi", "16"),
    (r"With 2 cuts, the area is $\pi r^2$.", r"r^2\pi", "2"),
    ("After 2 steps it is $a+b$.", "b+a", "2"),
    ("There are 3^4 ways.", "81", "4", "3"),
    ("There are 3**4 ways.", "81", "4", "3"),
    ("There are 3⁴ ways.", "81", "3", "34"),
    ("There are 5! ways.", "120", "5"),
    ("There are 5!", "5", "120"),
    (r"There are $\binom{6}{2}$ ways.", "15", "2"),
    ("The result is 2x + 7.", "7+2x", "7", "2"),
    ("The result is n - 1.", "-1+n", "1", "-1"),
    ("The result is 3 + 4i.", "4i+3", "4", "3"),
    ("The result is ln(5).", r"\ln 5", "5"),
    ("The result is log 5.", r"\log 5", "5"),
    ("The result is e^2.", "e^{2}", "2"),
    ("The result is x/2.", r"\frac{x}{2}", "2"),
    ("The result is 6.02 x 10^23 atoms.", "6.02e23", "23", "10", "6.02"),
    ("The result is 5 squared.", None, "5"),
    ("The result is 2 to the power of 6.", None, "6", "2"),
    ("The result is negative 5.", "-5", "5"),
    ("The point is (3, 7).", "(3,7)", "7", "3"),
    ("The range is [3, 7).", "[3,7)", "7", "(3,7)"),
    ("So we need x > 7.", r"(7,\infty)", "7"),
    ("The line is x + y = 7.", "y = 7 - x", "x=7"),
    ("The circle is $x^2 + y^2 = 25$.", "y^2+x^2=25", "25"),
    ("The roots are 3 and 7.", "7, 3", "7", "3"),
    ("The roots are $3$, $5$ and $7$.", "3,5,7", "7"),
    ("So x = 3 or x = 7.", "3, 7", "7"),
    ("It takes 7 or more.", None, "7"),
    ("It ends at 4:30.", "4:30", "30", "4"),
    ("The ratio is 3:7.", "3:7", "7"),
    ("It takes 2 hours 30 minutes.", None, "30", "2"),
    ("It is 1011_2 in binary.", "1011_2", "2"),
    ("She has 16 eggs - 7 eggs", None, "7", "-7"),
    ("It is 18, not 19.", "18", "19"),
    ("After day 3, 18 remain.", "18", "3"),
    ("So there are 5 values of $x_1$.", "5", "1"),
    ("The floor is 24 m^2.", "24", "2"),
    ("The floor is 24 meters^2.", "24", "2"),
    ("The floor is 24 cm².", "24", "2"),
    ("She pays $5 and then $10.", "10", "5"),
    ("She earns $15/hour.", "15"),
    ("It is a 10-year plan.", "10"),
    ("- Total: **$1,250.50**", "1250.5"),
    ("- 18 eggs", "18", "-18"),
    ("So 16 eggs - 7 eggs = 9 eggs (all fresh).", "9"),
    ("So 12 kg - 3 kg = 9 kg of apples are left.", "9", "3"),
    ("So 160g + 100g = 260g.", "260"),
    ("So $2x = 8$, or $x = 4$.", "4", "8"),
    ("\\begin{align*}\n2x &= 8 \\\\\nx &= 4\n\\end{align*}", "4", "8"),
    (r"So we get $\left(3, \frac12\right)$.", "(3, 0.5)", "0.5"),
    ("So we get 48, 384.", "384, 48", "384"),
    ("So we need 3 n moves.", "3n", "3"),
    ("There are 10 choose 3 ways.", None, "3", "10"),
    ("The result is cbrt(8).", None, "8"),
    ("The result is log_2 8.", "3", "8"),
    ("So 3 x 4 = 12 a day.", "12"),
    ("So 20% of 50 = 10.", "10"),
    ("So 10/3 ≈ 3.33.", "3.33", "3"),
    ("She wins (with 18 points).", "18"),
    ("It is <b>18</b>", "18"),
    ("| total | 18 |", "18"),
    ("共有3组，每组4个，所以一共12个。", "12", "3"),
]
PHRASES = [
    ("Answer: sqrt(13)", r"\sqrt{13}", "13"),
    ("Answer: pi/4", r"\frac\pi4", "4"),
    ("### Final Answer\n\\[ 2\\sqrt{13} \\]\nThat took 3 steps.", r"\sqrt{52}", "13", "3"),
    ("The answer is 2√13 units, after 3 steps.", r"\sqrt{52}", "2", "13", "3"),
    ("The answer is $2$ or $3$.", "2, 3", "2", "3"),
    ("The answer is 8 or more.", None, "8"),
    ("The answer is less than 8.", None, "8"),
    ("The answer is a multiple of 8.", None, "8"),
    ("The answer is that she has 8 eggs in 2 boxes.", "8", "2"),
    ("The answer is indeed 8, after 2 checks.", "8", "2"),
    ("The answer is obviously 8, after 2 checks.", "8", "2"),
    ("The answer is 3 apples and 4 pears.", "3, 4", "3", "4"),
    ("Check if the answer is 5.\nNo, it is 7.", "7", "5"),
    ("It is 7. This answer is in simplest form.", "7"),
    ("#### Case 1: $x=2$\nIt is 7.", "7", "2"),
    ("The answer is 18!", "18"),
    ("So the answer is plausible.\nThe count is **44**.", "44", "plausible"),
    ("The answer is positive.\nThe count is 44.", "44", "positive"),
    ("The answer is a whole number. The count is 44.", "44"),
    ("The count is 44. So the answer is consistent.", "44"),
    ("The count is 44. The answer is consistent with step 2.", "44", "2"),
    ("Since f(-2) = f(2), the answer is even.", "even", "2"),
    ("The answer is Maria. She ran 5 km.", "Maria", "5"),
    ("The answer is no. It fails for 5.", "No", "5"),
    ("The answer is 5. Wait, the answer is undefined.", "undefined", "5"),
    ("答案为7本，用了2天。", "7", "2"),
    ("答案：3万", "30000", "3"),
]
BOXES = [
    (r"The roots are $\boxed{2}$, $\boxed{4}$, and $\boxed{9}$.", "9, 2, 4", "9", "4, 9"),
    (r"So $x=\boxed{-1}$ or $x=\boxed{6}$.", "$-1$, $6$", "6"),
    (r"So $x=\boxed{1}$ and $y=\boxed{6}$.", "(1, 6)", "6", "(6, 1)", "x=6, y=1"),
    ("$$\\boxed{1}$$\n$$\\boxed{6}$$", "1, 6", "6"),
    (r"\[\boxed{1} \quad \text{and} \quad \boxed{6}\]", "1, 6", "6"),
    (r"The least is \boxed{1} and the greatest is \boxed{6}.", "1, 6", "6"),
    (r"It is \boxed{\frac12} or \boxed{0.5}.", "0.5"),
    ("So $x = \\boxed{6}$\n\n$$\\boxed{6}$$", "6"),
    (r"First \boxed{1}. Doubling it thrice, we have \boxed{8}.", "8", "1, 8"),
    (r"We have \boxed{1}, so the total is \boxed{8}.", "8", "1, 8"),
    (r"It is $\boxed 14$, from 28 over 2.", "14", "2"),
    (r"It is $\boxed \frac{1}{4}$.", "0.25", "4"),
]

# Each group spells one answer in several ways.
SPELLINGS = [
    ["4.5e-7", r"4.5 \times 10^{-7}", r"4.5\cdot10^{-7}\,\mathrm{m}", "4.5 × 10⁻⁷", "4.5*10**-7", "45E-8"],
    ["7.1e33", r"7.1 \times 10^{33} \text{ erg/s}", r"7.1\times10^{33}\mathrm{~kg}\cdot\mathrm{m}^{2}"],
    ["1e-120", r"1 \times 10^{-120}", "10^{-120}"],
    ["1e5", r"10^5 \text{ K}", "100,000", "100 thousand"],
    [
        "9",
        "9 (apples)",
        "9 (square feet)",
        "9 (cm)",
        "9 (DVDs)",
        "9 (yo-yos)",
        "9个",
        r"\approx 9",
        "about 9",
        r"\text{9 apples}",
    ],
    [r"\frac{\pi}{7}", "pi/7", "π/7", r"\frac\pi7", "np.pi / 7"],
    [r"e^{3}-2", "-2+exp(3)", "e**3 - 2", r"\mathrm{e}^3-2"],
    [r"3\sqrt{5}", "3√5", "3*sqrt(5)", "√45", "sqrt(9*(2+3))", r"3\sqrt(5)", r"\sqrt{45} \approx 6.7"],
    [r"\frac13", r"0.\overline{3}", "⅓", "1:3", r"{1 \over 3}"],
    ["2.5", "2½", r"2\frac12", "2{,}5"],
    ["(2,5]", r"2 < x \le 5", "5 ≥ x > 2", r"\{x \mid 2 < x \leq 5\}", r"x \in \left(2, 5\right]"],
    [r"(-\infty,1)\cup[3,\infty)", r"x<1 \text{ or } x \ge 3", "[3, inf) U (-inf, 1)"],
    [r"\frac{1\pm\sqrt5}{2}", r"\frac{1-\sqrt5}{2}, \frac12+\frac{\sqrt5}{2}"],
    [r"\pm 4", "4, -4", r"\{-4, 4\}", r"x = \pm 4", "$4$\n$-4$", "4; -4"],
    ["BCE", "B, C, E", r"\text{B, C and E}", "(E), (B), (C)", r"\text{BCE}"],
    ["4:30 p.m.", r"4:30 \text{ PM}", "04:30pm", r"\text{4:30 p.m.}"],
    ["231_5", "231_{5}", "(231)_5", "231 (base 5)"],
    ["x+2y=4", "y = 2 - x/2", "-2x-4y+8=0"],
    ["x=1, y=2", "y = 2 and x = 1", "(x, y) = (1, 2)", r"\begin{cases} x=1 \\ y=2 \end{cases}"],
    ["(1,200)", r"\left(1, 200\right)"],
    ["6", "2(3)", "(2)(3)", r"2\binom{3}{2}", "3!", r"\log_2(64)", r"\log_{2}(64)"],
    ["x^3+x^2", "x^2(x+1)", "x(x^2+x)"],
    ["2E_1 u(t)", "E_1 u(t) + E_1 u(t)"],
    [r"\log_2 3", r"\frac{\ln 3}{\ln 2}"],
    ["6 m^2", "6 square meters", r"6\,\mathrm{m^{2}}", "6 m²"],
    ["2i", "(1+i)^2"],
    ["n(n+1)/2", r"\frac{n^2+n}{2}", r"\binom{n+1}{2}"],
    [r"\emptyset", r"\varnothing", r"\{\}", "∅"],
    ["0", r"\sin^2 1 + \cos^2 1 - 1", r"\sin 30^\circ - \frac12"],
]
# No two in a group are the same.
LOOKALIKES = [
    [
        r"\frac{1}{900!}",
        r"\frac{1}{901!}",
        "2^{-90}",
        "2^{-91}",
        "0",
        r"10^{-9}\pi",
        r"10^{-9}e",
        "0.0000001",
    ],
    ["2^{300}", "2^{300}+1", r"2^{300}\sqrt2", r"2^{300}\sqrt2+1", "1", "1-e^{-500}"],
    ["2.5e-9", r"2.5\times10^{-8}", r"2.6\times10^{-9}", "2.5", r"\sqrt{2}\times10^{-9}"],
    ["9:00", "3:00", "4:20", "2:10", "0.2", "9"],
    ["4:30 am", "4:30 pm"],
    ["1:2:3", "1:3:2", "2:4:3", "1/6"],
    ["1/2/2020", "2/4/2020"],
    ["101_2", "101_3", "101_{16}", "1A_{16}", "2"],
    ["x=2", "y=2", "2x=4", "x+y=2", "x>2", r"x\ge2", r"x\ne2", "x<2", "y>2"],
    ["x=1, y=2", "x=2, y=1", "a=1, b=2"],
    ["n=2,3,4", "n=1,2,3", "n=2,3", "D=(0,1)", "D=(0,1.5)"],
    ["5 km", "5 m", r"5\text{ kg}", "5 (hours)", "5 minutes", "5 m^2", "5 cubic meters"],
    [
        "8",
        r"8 \text{ or more}",
        r"8 \text{ at most}",
        "8 (or 9)",
        "8+",
        "8 fifths",
        r"\pm 8",
        r"8\text{i}",
        "8万",
    ],
    ["R-r", "r-R", "0", "f'(x)", "f(x)", "|x|", "x", r"\text{not } 0"],
    [r"1, 2, \ldots, n", "1, 2, n", "1, 1, 2", "1, 2", "(2, 1)"],
    ["AC", "A or C", "A", "A, B, C"],
    ["x>1 or x<0", "x>1 and x<0"],
    ["x+y<1", "x+y>1", r"x+y\le1", "x+y=1"],
    [r"\{x \in \mathbb{Z} \mid 1<x<4\}", "(1,4)", "[1,4]", r"\{1,4\}"],
    ["2 3", "5", "23", "6"],
]


def verdict(gold, response):
    return compare_answers(gold_answer(gold), extract_answer(response))


@pytest.mark.parametrize("case", TAGGED + UNMARKED + PHRASES + BOXES, ids=lambda case: case[0])
def test_a_response_earns_its_whole_answer_and_no_part(case):
    response, right, *wrong = case
    assert right is None or verdict(right, response) is Verdict.SAME
    assert [verdict(gold, response) for gold in wrong] == [Verdict.DIFFERENT] * len(wrong)


@pytest.mark.parametrize("spellings", SPELLINGS, ids=lambda group: group[0])
def test_spellings_of_one_answer_are_the_same(spellings):
    first = spellings[0]
    for other in spellings[1:]:
        assert verdict(first, f"\\boxed{{{other}}}") is Verdict.SAME, other
        assert verdict(other, f"<answer>{first}</answer>") is Verdict.SAME, other


@pytest.mark.parametrize("answers", LOOKALIKES, ids=lambda group: group[0])
def test_different_things_are_different_and_vote_apart(answers):
    for first, second in combinations(answers, 2):
        assert compare_answers(first, second) is Verdict.DIFFERENT, (first, second)
        assert compare_answers(second, first) is Verdict.DIFFERENT, (second, first)
    assert answer_classes(answers)[0] == list(range(len(answers)))


@pytest.mark.parametrize(("gold", "answer"), [("41", "m+n=41"), ("52_8", "52"), ("(1, 2)", "1, 2")])
def test_what_the_question_fixes_may_be_left_out_on_one_side_only(gold, answer):
    assert compare_answers(gold, answer) is Verdict.SAME
    assert compare_answers(answer, gold) is Verdict.DIFFERENT
    assert answer_classes([gold, answer])[0] == answer_classes([answer, gold])[0] == [0, 1]


def test_a_bare_number_does_not_join_different_answers_in_a_vote():
    assert answer_classes(["2", "x=2", "y=2"])[0] == [0, 0, 2]
    assert answer_classes(["50%", "50", "0.5"])[0] == [0, 0, 2]
    assert answer_classes(["5", "5 km", "5 m"])[0] == [0, 0, 2]


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("$u=2-t$\n$v=u \\ln t+5t$", r"u=2-t, v=5t+u\ln t", "5"),
        ("x = 3\ny = 4", "(3, 4)", "4"),
        ("(a) 3\n(b) 4", "3, 4", "4, 3"),
        ("Width: 3 cm\nHeight: 4 cm", "3, 4", "4"),
        ("3 apples\r\n4 pears", "3, 4", "4"),
        ("3 + 4 = 7\n7 * 2 = 14", "14", "7, 14"),
        ("We add the two sides.\nThe length is $2\\sqrt{5}$.", r"\sqrt{20}", "5"),
        ("The roots are $\\boxed{1}$ and $\\boxed{5}$.", "5, 1", "5"),
    ],
)
def test_a_gold_of_several_lines_or_boxes(gold, right, wrong):
    assert verdict(gold, f"\\boxed{{{right}}}") is Verdict.SAME
    assert verdict(gold, f"\\boxed{{{wrong}}}") is Verdict.DIFFERENT


@pytest.mark.parametrize(
    "unit",
    [
        "<answer>",
        "\\boxed{1}, ",
        "\\boxed ",
        "\\[",
        "\\(1",
        "$x",
        "(",
        "1 and ",
        "2^",
        "x = ",
        "$$\n",
        "1 \n",
    ],
)
def test_time_is_linear_in_a_response_that_loops(unit):
    def seconds(count):
        began = time.process_time()
        assert extract_answer(unit * count) != "7"
        return time.process_time() - began

    assert seconds(40_000) < 30 * seconds(4_000) + 0.5


def test_math_500_inside_answer_tags(test_data):
    keys = [row["answer"] for row in json.loads((test_data / "math_eval" / "math500.json").read_text())]
    rows = [{"answer": key, "response": f"<think>So 1.</think>\n<answer>\n{key}\n</answer>"} for key in keys]
    assert [row["answer"] for row in score(rows, reward="outcome") if row["reward"] != 1] == []


def test_collected_cases(test_data):
    path = test_data.parent / "cases" / "math.jsonl"
    if not path.exists():
        pytest.skip("there is no cases/math.jsonl beside CORT_TEST_DATA")
    rows = score([json.loads(line) for line in path.read_text("utf-8").splitlines()], reward="outcome")
    assert rows
    assert [row for row in rows if row["reward"] != row["expected"]] == []
