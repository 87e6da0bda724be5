"""Where the answer of a reply is, and when it has none."""

import pytest

from allroads.errors import InputError
from tests.confidence.reading import Reader

APPLES = "Mia has 25 apples and gives 7 to her 2 friends. How many apples are left?"
CITY = "What is the capital of France?"
PLANETS = "Which planet is the largest?\nA) Mars\nB) Jupiter\nC) Venus\nD) None of the above"


def find(question, reply):
    return Reader(question).find(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "25 - 7 = 18. The answer is 18.",
        "**Final Answer:** 18",
        "**Final Answer**: **18** apples",
        "### Final Answer\n\n18",
        "Final answer:\r\n\r\n$$\r\n18\r\n$$\r\n",
        "The final answer is:\n\\[\n\\boxed{18}\n\\]",
        r"Final Answer: The final answer is $\boxed{18}$. I hope it is correct.",
        r"So $\boxed{\text{18 apples}}$ remain of the 25.",
        r"\boxed{\frac{36}{2}}",
        r"$\boxed 18$",
        "25 - 7 = 18\n#### 18",
        "<answer>\n18\n</answer>",
        "ANSWER = 18",
        "The\xa0answer\xa0is\xa018.",
        'So 11? No.\nanswer": "18"\n}',
        "Solution:\n20 + 5 = 25\n25 - 7 = 18",
        "Answer:\n- 18",
        "The answer is 18 according to step 3.",
        "The answer is 11. No wait, 18.",
        "A: 18",
        "The answer to the question is 18, since 25 - 7 = 18.",
        "The answer is 18 (25 minus 7).",
        "The answer is 18 apples, not 25.",
        "The answer is 25 - 7 = 18.",
        "The answer is, therefore, 18.",
        "The answer is that Mia has 18 apples left.",
        "So 18 is the answer. It took 2 steps.",
        "We conclude that the answer is 18.",
        "Answer: After giving 7 apples to her 2 friends, Mia has 18 apples.",
        "Answer: 18\n\nCheck: 18 + 7 = 25, so the answer is correct.",
        "Answer: 18. Note that the answer is even.",
        "The answer is 18. A common wrong answer is 11.",
        "The answer is 18. If she had given 7 each, the answer would be 11.",
        "The answer is 18. The answer is not 11.",
        "The answer is not 11 but 18.",
        "The answer is 18. The answer is",
        "The answer is 18.</s></s> The answer is 5.",
        "The answer is 18.\n\nQuestion: Tom has 3 pens and buys 2. How many?\nThe answer is 5.",
        "So she has 18 left.\n\nQ: What is 2 + 3?\nA: The answer is 5.",
        "Question: how many of the 25 apples are left?\nAnswer: 18",
        "Let me restate.\nQuestion: Mia has 25 apples.\nSo the answer is 18.",
        # Corrections.
        "The answer is 11. Wait, she gives 7 in all. The answer is 18.",
        r"\boxed{11} Hmm, that is wrong. Final answer: 18",
        "Answer: 11\n\nOops, I made a mistake. It should be 18.",
        "The answer is 11. Actually, it's 18.",
        "The answer is 11. Wait, that's wrong: 25 - 7 = 18.",
        "Final answer: 11\nCorrection: 18",
        "The answer is 18. Wait, let me check: 18 + 7 = 25. Yes.",
        "The answer is 18. A common mistake is to take 7 twice, so that 25 - 14 = 11.",
        '{"answer": "11"}\nSorry, the correct answer is 18.',
        # JSON.
        '{"reasoning": "The answer is 11? No.", "answer": 18}',
        '```json\n{"answer": "18 apples", "reasoning": "25 - 7"}\n```',
        "{'final_answer': '18'}",
        '{"reasoning": "She said "take 7"\nso 18", "answer": "18"',
        '{"answer": "She starts with 25. She gives away 7. So she has 18 apples."}',
        '{"reasoning": "25 - 7 = 18. So 18 are left."}',
        # Thinking.
        "<think>The answer is 11.</think>18",
        "The answer is 11.</think>The answer is 18.",
        # Other languages.
        "Por lo tanto, la respuesta es 18.",
        "La réponse finale est : 18 pommes.",
        "Die Antwort lautet 18.",
        "A resposta é 18.",
        "Ответ: 18 яблок.",
        "所以答案是18个。",
        "答案：１８",
        "答えは18個です。",
        "정답은 18입니다.",
        "الإجابة هي ١٨",
        "उत्तर: १८",
        "25 - 7 = 18. Il lui reste donc 18 pommes.",
        "25减7等于18，所以还剩18个苹果。",
        # No mark at all.
        "18",
        "Eighteen.",
        "18 apples are left.",
        "She gives 7 to her 2 friends, so she has 25 - 7 = 18 apples.",
        "We subtract 7 from 25, which is 25 - 7 = 18 (a whole number).",
        "She has 18 left because 18 + 7 = 25.",
        "25 - 7 = 18. This is how many are left.",
        "The answer is 18 because 18 + 7 = 25.",
        "The answer is 18. Check: 18 + 7 = 25",
        "The answer is 18 or 36/2.",
        "So she has 18 apples left.",
        "Mia has eighteen apples left.",
        "She has 18 apples left after giving 7 to her 2 friends.",
        "After giving away 7 of her 25 apples, Mia has 18.",
        "Mia has 25 - 7 = 18 apples left.",
        "1. Start with 25.\n2. Take away 7.\n3. That leaves 18 apples.",
        "25 - 7 = 18\n\nMia has **18** apples for the next 3 days. Let me know if you need 1 more example!",
        "We subtract:\n\\[\n25 - 7 = 18\n\\]",
        "18\n\nShe had 25 and gave away 7.",
        "Mia has 18 apples left. She started with 25 and gave away 7.",
        "```python\nanswer = 25 - 8\nprint('The answer is 3')\n```\nSo the answer is 18.",
    ],
)
def test_a_number_is_found(reply):
    assert find(APPLES, reply) == "18"


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "<think>The answer is 18.",
        "<think>The answer is 18.</think>",
        "<think>The answer is 18.</think>I am not sure.",
        "I cannot work this out.",
        "I don't know.",
        "First take the 25 apples, and then subtract the",
        "Do you mean 7 each?",
        "We subtract the 7 apples from the total to get what is left.",
        "She has more than 10 left.",
        "The answer is",
        r"The answer is \boxed{",
        '{"reasoning": "Hard to say.", "answer": null}',
        "Final answer: <number>",
        '{"reasoning": "She gave 7, so 2 + 2 = 4.", "answer": "There is an error in the problem setup."}',
    ],
)
def test_a_reply_that_reaches_no_answer(reply):
    assert find(APPLES, reply) is None


@pytest.mark.parametrize(
    "reply",
    [
        "B", "b", "(B)", "B) Jupiter", "**B. Jupiter**", "Jupiter", "jupiter.", "The answer is (B).",
        "The answer is B because it is a gas giant.", "Answer: Jupiter",
        "The answer is B: Jupiter, not Mars.",
        'Action: Answer("B")', r"\boxed{\text{B}}", "The correct option is B.", "Option B is correct.",
        "B is the correct answer.", "I would choose B.",
        "It is huge.\nSolution: Choice_B", "The answer is definitely B!",
        "(A) is wrong. (B) is correct.", "The largest planet is Jupiter.",
        "Jupiter is the largest planet. It is a gas giant.", "B. Jupiter\n\nMars and Venus are far smaller.",
        "A) Mars is small.\nB) Jupiter is huge.\nC) Venus is small.\n\nSo it must be (B).",
        "The answer is a gas giant, Jupiter.", "The answer is Jupiter (B).", "答案是B。",
        "La respuesta correcta es la B.",
        "The answer is (A). Wait, no. It should be (B).", "Answer: B\nOption A is wrong, and so is option C.",
    ],
)  # fmt: skip
def test_a_choice_is_found(reply):
    assert find(PLANETS, reply) == "B"


@pytest.mark.parametrize(
    "options",
    [
        "\nA) 10\nB) 12.5\nC) 15", "\n(A) 10\n(B) 12.5\n(C) 15", "\n  A: 10\n  B: 12.5\n  C: 15",
        "\r\nA. 10\r\nB. 12.5\r\nC. 15\r\n", "\na) 10\nb) 12.5\nc) 15", "\n- **A.** 10\n- **B.** 12.5",
        " (A) 10 (B) 12.5 (C) 15", " A) 10, B) 12.5, or C) 15", "\nA - $10\nB - $12.50\n\nThink first.",
        "\nA．10\nB．12.5", "\n[A] 10\n[B] $\\frac{25}{2}$", r" $\textbf{(A)}\ 10 \qquad\textbf{(B)}\ 12.5$",
        "\nA) 12.5\nB) 3\nAnswer: A\n\nAnd now?\nA) 10\nB) 12.5",
    ],
)  # fmt: skip
def test_options_in_the_usual_layouts(options):
    reader = Reader(f"How much is it?{options}")
    assert reader.group(["B", "12.5", "A", "10", "11"]) == [[0, 1], [2, 3], [4]]


def test_algebra_is_not_a_list_of_options():
    assert find("Simplify (x - a) + (x - b) - (x - c) for 1, 2, 3.", "It comes to 4 - 1 = 3.") == "3"


def test_options_that_look_like_letters():
    question = "Which?\nA) I and II\nB) A virus\nC) B cells\nD) 4\nE) 5\nF) 6\nG) 7\nH) 8\nI) 9\nJ) 10"
    replies = ["I and II", "A virus", "B cells", "I", "J", "I think it is 8"]
    assert [find(question, f"Answer: {reply}") for reply in replies] == ["A", "B", "C", "I", "J", "H"]


@pytest.mark.parametrize(
    ("question", "reply", "answer"),
    [
        (CITY, "Paris.", "Paris"),
        (CITY, "The capital of France is Paris.", "Paris"),
        (CITY, "Paris is the capital of France.", "Paris"),
        (CITY, "It's Paris!", "Paris"),
        (CITY, "France's capital city is **Paris**, on the Seine. It has 2 million people.", "Paris"),
        (CITY, "The answer is Paris, of course.", "Paris"),
        (CITY, "Answer: The capital of France is Paris.", "Paris"),
        (CITY, "The answer is Lyon. Sorry, I meant Paris.", "Paris"),
        ("¿Cuál es la capital de Francia?", "La capital de Francia es París.", "París"),
        ("Who wrote Hamlet?", "Hamlet was written by William Shakespeare.", "William Shakespeare"),
        ("What is the symbol for tin?", "In the periodic table, the symbol for tin is Sn.", "Sn"),
        ("Hens lay 84 eggs. How many dozen is that?", "84 / 12 = 7 dozen", "7"),
        ("Who wrote Matilda?", "Final answer: Roald Dahl\n\nHe wrote it in 1988.", "Roald Dahl"),
        ("Who wrote The Hobbit?", "The answer is J. R. R. Tolkien. He was a don.", "J. R. R. Tolkien"),
        ("Which ocean is the largest?", "The Pacific Ocean is the largest.", "Pacific Ocean"),
        ("When did the war end?", "The war ended in 1945.", "1945"),
        ("When did Apollo 11 land?", "Apollo 11 landed on July 20, 1969.", "1969-07-20"),
        ("Today is 01/02/2020. What is the date tomorrow?", "So tomorrow is 01/03/2020.", "2020-01-03"),
        ("How many legs does a spider have?", "A spider has eight legs.", "8"),
        ("What is 6 times 7?", "6 times 7 is 42.", "42"),
        ("What's 2+2", "2 + 2 equals 4.", "4"),
        ("What is 2 * 1?", "2 * 1 = 2", "2"),
        ("Solve 2x + 3 = -5.", "Subtract 3: 2x = -8. So x = -4.", "-4"),
        ("A $20 shirt is 25% off. What is the price?", "The price after the 25% discount is $15.", "$15"),
        ("Find the side of a square of area 8.", r"Thus the side is $2\sqrt{2}$.", r"2\sqrt{2}"),
        ("What is 3 + 4? Explain your reasoning.", "Add them. The answer is 7.", "7"),
        ("Write down the next number: 2, 4, 8.", "They double. The answer is 16.", "16"),
        ("What does this print?\nprint(len('abc'))", "It prints 3.", "3"),
        ("Classify the sentiment: I loved it.", "positive", "positive"),
        ("Classify the sentiment: I loved it.", "The sentiment is positive.", "positive"),
        ("Positive or negative? 'Why did I wait? Write more!'", "Positive", "Positive"),
        ("Is it positive, negative or neutral? 'Meh.'", "The review reads as neutral to me.", "neutral"),
        ("Is this spam or not spam? 'Lunch?'", "This message is not spam.", "not spam"),
        ("Is 17 prime?", "Yes, 17 is prime, as only 1 and 17 divide it.", "Yes"),
        ("Is 15 prime?", "No. 15 = 3 * 5.", "No"),
        ("Is 15 prime?", "It has the factor 3, so the answer is no, it is not.", "no"),
        ("Is 15 prime?", "15 = 3 * 5. So 15 is not prime.", "no"),
        ("Is a whale a mammal?", "A whale is a mammal.", "yes"),
        ("True or false: cats bark.", "Cats meow. The statement is false.", "false"),
        ("", "Add them up: 9 + 9 = 18. So she has 18 apples.", "18"),
        ("q", "So she has 18 apples left.", "18"),
    ],
)
def test_other_short_answers(question, reply, answer):
    assert find(question, reply) == answer


PROSE = [
    ("Write an essay on Rome.", "Rome was founded in 753 BC. It grew for centuries. So it fell in 476."),
    ("Write a haiku.", "An old silent pond\nA frog jumps into the pond\nSplash! Silence again"),
    ("Write a function that adds 2 and 3.",
     "```python\ndef add():\n    answer = 2 + 3\n    return answer\n```\nIt returns 5."),
    ("Reverse a list in Python", "```python\nitems[::-1]\n```"),
    ("Sum a column in SQL", "SELECT SUM(price) FROM orders;"),
    ("My loop stops at 9, not 10?",
     "Use this:\n\n    for i in range(11):\n        total = 0\n\nThe end is left out."),
    ("Give me 3 tips for sleep.",
     "1. Keep the room at 18°C.\n2. No coffee after 2 pm.\n3. Sleep for 8 hours."),
    ("Ways to save $100 a month?", "- Cook at home\n- Cancel 2 subscriptions\n- Walk to work 3 days a week"),
    ("Explain compound interest.",
     "Interest earns interest. At 5%, 100 * 1.05 = 105. So after a year you have 105."),
    ("How does a vaccine work?", "It trains the immune system. Protection takes about 14 days."),
    ("Why is the sky blue?",
     "The answer is Rayleigh scattering: short waves scatter more than long ones do."),
    ("What makes a good life?",
     "The answer is simple: we must be kind to each other and to ourselves, every day."),
    ("What makes a good life?",
     "There is no single answer. For many the answer is different at 20 than at 60."),
    ("What is photosynthesis?", "Photosynthesis is how plants make sugar. It has 2 stages."),
    ("What is Python?", "Python is a programming language."),
    ("What caused the First World War?",
     "Alliances and rivalry set the stage. A murder lit the fuse. War began in 1914."),
    ("What happened in 1969?",
     "People landed on the Moon. Woodstock drew crowds. The internet began with 4 nodes."),
    ("Summarise: sales rose 5% to $2 million.", "Sales rose by 5%."),
    ("Tell me a joke.", "Why did the chicken cross the road? Answer: to get to the other side."),
    ("Write a quiz with 2 questions.", "1. What is 2 + 2?\nAnswer: 4\n2. What is 3 + 3?\nAnswer: 6"),
    ("Should I learn Rust?", "Yes, if you like systems work. It takes about 6 months."),
    ("Can you help me?", "Yes, of course! What do you need?"),
    ("Hi!", "Hello!"),
    ("How are you?", "I'm fine, thanks."),
    ("Thanks!", "You're welcome!"),
    ("I got the job", "Congratulations!"),
    ("I turn 30 today, any thoughts?", "Happy birthday! Many people find that life begins at 40."),
    ("Translate into French: I have 2 cats and a dog.", "J'ai 2 chats et un chien."),
    ("Escribe un poema.", "La luna brilla\nsobre 2 mares"),
    ("介绍一下北京", "北京是中国的首都，有3000多年的历史。这里有很多名胜古迹。"),
    ("q", "Autumn came early that year. The 3 sisters walked home in silence, and nobody spoke of it again."),
    ("q", "Dear Sam,\n\nThe meeting moves to room 12.\n\nBest regards,\nAlex"),
    ("A user record, as JSON", '{"name": "Kim", "age": 31}'),
]  # fmt: skip


@pytest.mark.parametrize(("question", "reply"), PROSE)
def test_prose_has_no_answer(question, reply):
    assert find(question, reply) is None


@pytest.mark.parametrize(
    ("pattern", "reply", "answer"),
    [
        (r"RESULT=(\S+)", "RESULT=5 then RESULT=1,200. The answer is 9.", "1200"),
        (r"\d+ kg", "3 kg or 4 kg", "4 kg"),
        (r"^=> (.+)$", "a\r\n=> Paris\r\nb", "Paris"),
        (r"yes:(\w+)|no:(\w+)", "no:spam", "spam"),
        (r"RESULT=(\S+)", "The answer is 9.", None),
        (r"RESULT=(\S+)", "<think>RESULT=5</think>Unsure.", None),
    ],
)
def test_a_route_has_its_own_pattern(pattern, reply, answer):
    assert Reader("Write it up.", pattern).find(reply) == answer


def test_a_bad_pattern_is_refused():
    with pytest.raises(InputError, match="answer_pattern"):
        Reader("q", "(unclosed")


def test_a_slow_pattern_gives_up():
    reader = Reader("q", r"(a|aa)+$")
    assert reader.find("a" * 80 + "!") is None


@pytest.mark.parametrize(
    ("question", "reply", "answer"),
    [
        ("How many eggs are in 3 boxes of 6?", "Yes, that's correct. So there are 18 eggs in 3 boxes.", "18"),
        ("How many eggs are in 3 boxes of 6?", "No, I made a mistake. 6 * 3 = 18.\nThere are 18 eggs.", "18"),
        ("How many eggs are in 3 boxes of 6?", "Yes, that's correct.", None),
        ("What is the capital of France?", "Yes, the capital of France is Paris.", "Paris"),
        ("Are there 18 eggs in 3 boxes of 6?", "Yes, there are 18 eggs.", "Yes"),
    ],
)
def test_an_opening_yes_or_no_answers_only_a_question_that_asks_for_one(question, reply, answer):
    assert Reader(question).find(reply) == answer


def test_a_question_for_a_price_asks_for_a_number():
    reader = Reader("A shirt costs 20 dollars and is 25% off. What is the new price?")
    assert reader.find("I will do my best. Based on the information given, the price is $15.") == "$15"
