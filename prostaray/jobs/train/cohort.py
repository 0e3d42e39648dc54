"""A training run's cases: each read once, checked, and fingerprinted."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from prostaray.data.cases import Case, Method
from prostaray.data.cohorts.checks import Facts, check_cases, inspect_case
from prostaray.errors import InputError
from prostaray.geometry.image import Image
from prostaray.progress import say, tracked

if TYPE_CHECKING:
    from prostaray.distributed.datasets import Shared

Item = TypeVar("Item")
Result = TypeVar("Result")
CASES_A_CHUNK, MAX_THREADS = 16, 8


@dataclass(frozen=True, eq=False)
class Cohort:
    cases: list[Case]
    facts: list[Facts]
    kept: "Shared"  # what the method keeps of each case

    def fingerprints(self) -> dict[str, Any]:
        return {
            case.name: {
                "subject": case.subject,
                "split": case.split,
                "fold": case.fold,
                "position_mm": case.position_mm,
                "spacing_mm": [round(step, 4) for step in facts.spacing_mm or ()],
                "image": facts.image_digest,
                "mask": facts.mask_digest,
            }
            for case, facts in zip(self.cases, self.facts, strict=True)
        }


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """In order, and only a few items ahead, so that decoded volumes do not pile up."""
    from prostaray.models.hardware import usable_cores

    threads = min(usable_cores(), MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def inspect_and_keep(
    case: Case, method: Method | None, keep: Callable[[Image, Image], Any] | None
) -> tuple[Facts, Any]:
    """What is known of a case, and what the method keeps of it. What the method refuses is among the errors."""
    found = inspect_case(case, method)
    if keep and found.image and found.mask and not found.facts.errors:
        try:
            return found.facts, keep(found.image, found.mask)
        except InputError as error:
            found.facts.errors.append(f"{case.image}: {error}")
    return found.facts, None


def read_cohort(cases: Sequence[Case], method: Method, keep: Callable[[Image, Image], Any]) -> Cohort:
    """The driver reads, so that workers need not see its disk."""
    from prostaray.distributed.datasets import Shared

    facts: list[Facts] = []

    def kept() -> Iterator[Any]:
        for known, value in tracked(
            "Reading cases", in_threads(partial(inspect_and_keep, method=method, keep=keep), cases), len(cases)
        ):
            facts.append(known)
            yield value

    shared = Shared.of(kept(), CASES_A_CHUNK)
    findings = check_cases(cases, facts, method)
    for warning in findings.warnings:
        say(f"Warning: {warning}")
    if findings.errors:
        raise InputError("\n".join(["Training has not started, because of these problems.", *findings.errors]))
    return Cohort(list(cases), facts, shared)
