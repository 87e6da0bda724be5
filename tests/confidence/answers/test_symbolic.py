"""Formulas that need math-verify, and the process that runs it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from allroads.confidence.answers import reader, warm_up
from allroads.confidence.answers.symbolic import SymbolicWorker
from tests.confidence.reading import Reader

ROOTS = (r"\frac{1}{\sqrt{2}}", r"\frac{\sqrt{2}}{2}")


@pytest.fixture
def unhurried(monkeypatch):
    """A busy machine must not decide these tests."""
    monkeypatch.setattr(reader, "_SYMBOLIC_SECONDS", 30)


@pytest.mark.usefixtures("unhurried")
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ROOTS, (r"\sqrt{8}", "2√2"), ("sqrt(2)/2", "1/√2"), ("(x+1)^2", "x^2 + 2x + 1"), ("1 + x", "x + 1"),
        ("0.5x", "x/2"), (r"\frac{\pi}{2}", "0.5π"), ("3 + 4i", "4i + 3"), ("(1+i)^2", "2i"),
        (r"\log_2 8", "3"),
        (r"\binom{5}{2}", "10"), (r"\sin(\pi/6)", "1/2"), ("x > 2", "2 < x"), ("x ≤ 2", r"(-\infty, 2]"),
        ("2x + y = 1", "y + 2x = 1"), (r"(\sqrt{8}, 1)", r"(2\sqrt{2}, 1)"), (r"\ln(4)", r"2\ln 2"),
        (r"\begin{pmatrix} 0.5 \\ 1 \end{pmatrix}", r"\begin{pmatrix} \frac{1}{2} \\ 1 \end{pmatrix}"),
        (r"(0, 1) \cup (2, 3)", r"(2, 3) \cup (0, 1)"), (r"\sqrt{8} \text{ cm}", r"2\sqrt{2}"),
        ("1 ± √2", r"1 \pm \sqrt{2}"),
    ],
)  # fmt: skip
def test_equal_formulas(a, b):
    assert Reader("q").same(a, b)
    assert Reader("q").group([b, "7", a]) == [[0, 2], [1]]


@pytest.mark.usefixtures("unhurried")
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("3.14159265358979", r"\pi"), (r"\sqrt{2}", "1.41421356237309504880"),
        (r"10^{-20}\sqrt{2}", r"10^{-20}\sqrt{3}"),
        (r"\sqrt{2} + 10^{-40}", r"\sqrt{2}"), (r"\log_2 3", "1.584963"), (r"e^{-100}", "0"),
        (r"e^{-100}", "e^{-101}"),
        ("x + 0.00000000000001", "x"), ("x < 0.0000001", "x < 0.0000002"), ("x < 10^{-30}", "x < 10^{-31}"),
        ("x < e^{-100}", "x < e^{-101}"), ("2x + y = 1", "1"), ("x < 2", "x ≤ 2"), ("x < 2", "y < 2"),
        ("|x|", "x"),
        (r"\sqrt{x^2}", "x"),
        (r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}", r"\begin{pmatrix} 2 \\ 1 \end{pmatrix}"),
    ],
)  # fmt: skip
def test_different_formulas(a, b):
    assert not Reader("q").same(a, b)
    assert not Reader("q").same(b, a)


@pytest.mark.usefixtures("unhurried")
def test_a_comparison_that_got_no_verdict_is_unknown_and_is_asked_again(monkeypatch):
    answers = Reader("q")
    with monkeypatch.context() as patch:
        patch.setattr(reader.WORKER, "equal", lambda *_: (None, 0))
        assert answers.compare(*ROOTS) is None
    assert (answers.compare(*ROOTS), answers.compare(r"\sqrt{x^2}", "x")) == (True, False)


def test_waiting_for_a_busy_worker_does_not_decide_a_comparison(monkeypatch):
    slow = scripted(
        "print('ready', flush=True)\nfor _ in sys.stdin: time.sleep(0.3); print('equal', flush=True)"
    )
    monkeypatch.setattr(reader, "WORKER", slow)
    monkeypatch.setattr(reader, "_SYMBOLIC_SECONDS", 1.5)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: Reader("q").compare(*ROOTS), range(8))) == [True] * 8
    slow.stop()


def test_a_request_has_one_budget_for_all_its_comparisons(monkeypatch):
    stuck = scripted("print('ready', flush=True); time.sleep(600)")
    monkeypatch.setattr(reader, "WORKER", stuck)
    monkeypatch.setattr(reader, "_SYMBOLIC_SECONDS", 0.2)
    spent = Reader("q")
    assert spent.group([rf"\log_2 {n}" for n in range(9)]) == [[n] for n in range(9)]
    monkeypatch.setattr(reader, "WORKER", None)
    assert spent.compare(*ROOTS) is None


@pytest.mark.parametrize("slow", [r"\log_2 9^{9^{9^{9}}}", r"\binom{10^{12}}{10^{11}}", r"|(x+y+z+1)^{900}|"])
def test_a_formula_that_takes_too_long_stays_apart_and_spoils_nothing(monkeypatch, slow):
    monkeypatch.setattr(reader, "_SYMBOLIC_SECONDS", 0.3)
    assert not Reader("q").same(slow, f"{slow} + x")
    monkeypatch.setattr(reader, "_SYMBOLIC_SECONDS", 30)
    assert Reader("q").same(*ROOTS)


@pytest.mark.usefixtures("unhurried")
def test_threads_get_their_own_verdicts():
    def compare(n):
        return Reader("q").same(rf"\log_2 {2**n}", str(n + n % 2))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(compare, range(1, 13))) == [n % 2 == 0 for n in range(1, 13)]


@pytest.mark.usefixtures("unhurried")
@pytest.mark.parametrize(
    "wrapper", ["{}", r"\frac{{{}}}{{2}}", r"\text{{{}}} + 1", r"\begin{{pmatrix}}{}\end{{pmatrix}}"]
)
def test_text_is_never_run(tmp_path, wrapper):
    marker = tmp_path / "ran"
    code = wrapper.format(f"open({str(marker)!r}, 'w')")
    assert warm_up()
    assert not Reader("q").same(code, "x + 1")
    assert reader.WORKER.equal(code, "x + 1", 10)[0] is False
    assert not marker.exists()


def scripted(body):
    return SymbolicWorker([sys.executable, "-c", f"import os, sys, time\n{body}"])


def test_a_stuck_worker_is_killed_and_replaced(tmp_path):
    pids = tmp_path / "pids"
    worker = scripted(
        f"print(os.getpid(), file=open({str(pids)!r}, 'a'), flush=True); print('ready', flush=True)\n"
        "for line in sys.stdin: time.sleep(600 * ('stuck' in line)); print('equal', flush=True)"
    )
    assert worker.start()
    assert worker.equal("stuck", "1", 0.1)[0] is None
    assert not psutil.pid_exists(int(pids.read_text()))
    assert worker.start()
    assert worker.equal("1", "1", 30)[0]
    worker.stop()


def test_a_worker_that_cannot_start_is_not_tried_for_every_request(tmp_path):
    starts = tmp_path / "starts"
    worker = scripted(f"print('x', file=open({str(starts)!r}, 'a'), flush=True)")
    assert [worker.start(), worker.start(), worker.equal("1", "1", 1)[0]] == [False, False, None]
    assert starts.read_text() == "x\n"


def test_the_worker_ends_with_its_parent_which_never_loads_sympy():
    program = (
        "import sys, time; from allroads.confidence.answers import warm_up\n"
        "print(warm_up(), 'sympy' in sys.modules, flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as parent:
        try:
            assert parent.stdout.readline() == "True False\n"
            (child,) = psutil.Process(parent.pid).children()
        finally:
            parent.kill()
    _, alive = psutil.wait_procs([child], timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
