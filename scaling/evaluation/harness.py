"""Benchmark tasks through lm-evaluation-harness, which builds the prompts and marks the answers.

Import this only where the `eval` extra is installed.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NoReturn

import datasets
import numpy as np
from lm_eval.api.model import TemplateLM
from lm_eval.evaluator import evaluate
from lm_eval.tasks import TaskManager

from scaling.data.batches import IGNORED, Batch
from scaling.data.tokens.tokenizer import load_tokenizer
from scaling.spec.data import DataSpec
from scaling.spec.evaluation import Benchmark
from scaling.sweep.store.records import TaskScore
from scaling_base.errors import UserError, first_line, suggest

# The harness's own defaults, so that it draws the same few-shot examples.
RANDOM_SEED, OTHER_SEED = 0, 1234
REQUESTS_AT_ONCE = 1024

AnswerScores = Callable[[Batch], np.ndarray]
"""[row, 2]: the summed log-probability of each row's targets, and its misses if greedy."""

datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # It would report even a local file's use.


def load_benchmark(benchmark: Benchmark) -> Any:
    """Its tasks, with their data, which is downloaded if it is neither local nor cached."""
    manager = _manager(benchmark.folder, with_built_in=False)
    if benchmark.name not in manager.all_tasks:
        manager = _manager(benchmark.folder, with_built_in=True)
    if benchmark.name not in manager.all_tasks:
        hint = suggest(benchmark.name, manager.all_tasks)
        hint = hint if len(hint) < 200 else "`lm-eval ls tasks` lists them"
        raise UserError(f"lm-evaluation-harness has no task {benchmark.name}; {hint}")
    random.seed(RANDOM_SEED)
    np.random.seed(OTHER_SEED)
    try:
        with chdir(benchmark.home):
            loaded = manager.load(benchmark.name)
    except Exception as error:  # A task file can fail in any way.
        raise UserError(f"task {benchmark.name} does not load ({first_line(error)})") from error
    for name, task in loaded["tasks"].items():
        if task.OUTPUT_TYPE not in ("multiple_choice", "loglikelihood"):
            raise UserError(
                f"task {name} is of the kind {task.OUTPUT_TYPE}, and only those that weigh given"
                " answers are scored here; use `scaling convert` and the harness itself"
            )
        own = task.get_config("num_fewshot")
        asked = own if own == 0 or benchmark.fewshot is None else benchmark.fewshot
        task.set_config("num_fewshot", asked or 0)
        task.set_fewshot_seed(OTHER_SEED)
    return loaded


@cache
def _manager(folder: Path | None, with_built_in: bool) -> TaskManager:
    return TaskManager(include_path=folder, include_defaults=with_built_in)


def score_benchmark(
    benchmark: Benchmark, data: DataSpec, tokenizer: Path, answer_scores: AnswerScores
) -> TaskScore:
    loaded = load_benchmark(benchmark)
    model = _Model(data, tokenizer, answer_scores)
    found = evaluate(model, loaded, limit=benchmark.limit, bootstrap_iters=0)
    samples = [
        (loaded["tasks"][name], sample)
        for name, each in found["samples"].items()
        for sample in each
    ]

    def metric(name: str) -> float | None:
        """The harness's own figure. A tag has none, and gets the mean over its questions."""
        marks = [sample[name] for _, sample in samples if name in sample]
        own = found["results"].get(benchmark.name, {}).get(f"{name},none")
        return own if own is not None else fmean(marks) if marks else None

    losses = [loss for task, sample in samples for loss in _right_answers_loss(task, sample)]
    return TaskScore(
        acc=metric("acc"),
        acc_norm=metric("acc_norm"),
        task_loss=fmean(losses) if losses else None,
        chance=fmean(_chance(task, sample) for task, sample in samples),
    )


def _right_answers_loss(task: Any, sample: dict[str, Any]) -> Iterator[float]:
    """In bits per byte; nothing for a question that has no right answer among its choices."""
    index: Any = 0
    if task.OUTPUT_TYPE == "multiple_choice":
        choices = task.doc_to_choice(sample["doc"])
        # Winogrande's choices are contexts, which share one continuation.
        right = (task.doc_to_text if task.multiple_input else task.doc_to_target)(sample["doc"])
        right = next(iter(right), None) if isinstance(right, list) else right
        index = choices.index(right) if isinstance(right, str) and right in choices else right
        if index not in range(len(choices)):
            return
    (_, answer), (log_probability, _) = sample["arguments"][index], sample["filtered_resps"][index]
    yield -log_probability / math.log(2) / max(1, len(answer.encode()))


def _chance(task: Any, sample: dict[str, Any]) -> float:
    is_choice = task.OUTPUT_TYPE == "multiple_choice"
    return 1 / len(task.doc_to_choice(sample["doc"])) if is_choice else 0


class _Model(TemplateLM):
    def __init__(self, data: DataSpec, tokenizer: Path, answer_scores: AnswerScores) -> None:
        super().__init__()
        self.data, self.codec, self.answer_scores = data, load_tokenizer(tokenizer), answer_scores

    @property
    def eot_token_id(self) -> int:
        return self.data.end_of_text or 0

    def tok_encode(self, string: str, *_: Any, **__: Any) -> list[int]:
        return self.codec.encode(string, add_special_tokens=False).ids

    def _loglikelihood_tokens(self, requests: Sequence[Any], **_: Any) -> list[tuple[float, bool]]:
        pairs = [(context, answer) for _, context, answer in requests]
        by_length = np.argsort(
            [len(context) + len(answer) for context, answer in pairs], kind="stable"
        )
        scores = np.zeros((len(pairs), 2))
        for start in range(0, len(pairs), REQUESTS_AT_ONCE):
            some = by_length[start : start + REQUESTS_AT_ONCE]
            scores[some] = self.answer_scores(self._rows([pairs[index] for index in some]))
        return [(log_probability, not misses) for log_probability, misses in scores.tolist()]

    def _rows(self, pairs: list[tuple[list[int], list[int]]]) -> Batch:
        """A question that is longer than the context loses its start."""
        context = self.data.context
        if (longest := max(len(answer) for _, answer in pairs)) > context:
            raise UserError(f"an answer has {longest} tokens, and the context is only {context}")
        sequences = [(question + answer)[-context - 1 :] for question, answer in pairs]
        inputs = np.zeros((len(pairs), max(map(len, sequences)) - 1), np.int64)
        targets = np.full_like(inputs, IGNORED)
        for row, (sequence, (_, answer)) in enumerate(zip(sequences, pairs, strict=True)):
            end = len(sequence) - 1
            inputs[row, :end], targets[row, end - len(answer) : end] = sequence[:-1], answer
        return Batch(inputs, targets)

    def loglikelihood_rolling(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("load_benchmark refuses such tasks")

    generate_until = loglikelihood_rolling
