"""A comparison as one short report, for a terminal or a pull request."""

import re
from collections.abc import Callable, Iterator, Sequence

from gpuyard.lifecycle.review.compare import StackChange
from gpuyard.lifecycle.review.edits import KeyChange
from gpuyard.plan.cost import Cost
from gpuyard.stack.model.money import total

MARKER = "<!-- gpuyard -->"
"""By this the workflow finds its comment again."""
COMMENT_LIMIT = 65_536

_OPERATIONS = {
    "delete": "deleted",
    "replace": "replaced",
    "update": "updated",
    "create": "created",
    "import": "taken back",
}
_MOST_FILES = 20


def as_text(changes: list[StackChange]) -> str:
    return "\n".join(line for change in changes for line in _text(change)).rstrip() or "No stack changes."


def as_markdown(changes: list[StackChange]) -> str:
    """Shortens every list, dangers last, until it fits in a comment."""
    for most in (40, 15, 5, 2, 0):
        lines = [MARKER, *_warnings(changes, max(most * 5, 20))]
        for change in changes[: max(most * 10, 20)]:
            lines += _markdown(change, most)
        lines += _more(changes, max(most * 10, 20))
        text = "\n".join(lines if changes else [MARKER, "gpuyard: no stack changes."])
        if len(text.encode()) < COMMENT_LIMIT:
            break
    return text


def code(text: str) -> str:
    """Returns a code span, in which nothing is markup, a mention or a link."""
    flat = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    ticks = _fence(flat, 1)
    return f"{ticks} {flat} {ticks}" if "`" in flat or not flat else f"`{flat}`"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def fenced(text: str) -> list[str]:
    return [f"{_fence(text, 3)}text", text, _fence(text, 3), ""]


def _more(items: Sequence[object], most: int) -> list[str]:
    return [f"- and {len(items) - most} more; run `gpuyard diff` to see them", ""] if len(items) > most else []


def _warnings(changes: list[StackChange], most: int) -> list[str]:
    found = [f"> - {code(change.name)}: {danger}" for change in changes for danger in change.dangers]
    return ["> [!WARNING]", *found[:most], "", *_more(found, most)] if found else []


def _markdown(change: StackChange, most: int) -> Iterator[str]:
    yield from (f"### {code(change.name)}: {change.status}{'' if change.ok else ', refused'}", "")
    if change.findings:
        yield from fenced("\n".join(str(finding)[:1000] for finding in change.findings[:most]))
        yield from _more(change.findings, most)
    yield from (f"- {_edit(edit, code)}" for edit in change.edits[:most])
    yield from (*_more(change.edits, most), "")
    if costs := _costs(change):
        yield from ("| Cost | Before | After |", "|---|---|---|")
        rows = [*costs[:2], *costs[2:][:most]]
        yield from (*(f"| {' | '.join(row).replace('$', '&#36;')} |" for row in rows), "")
        yield from _more(costs[2:], most)
        if unknown := _unknown(change):
            yield from (f"Left out, for want of a price: {code(unknown[: max(most * 50, 100)])}", "")
        if most and (charges := _new_charges(change)):
            yield from (f"Also billed, by use: {code(charges[: most * 100])}", "")
    if change.steps:
        yield from (f"<details><summary>{_counts(change)}</summary>", "")
        yield from fenced("\n".join(line[:200] for line in _steps(change)[:most]))
        yield from (*_more(change.steps, most), "</details>", "")
    elif change.steps is not None:
        yield from (_counts(change), "")
    if change.note and most:
        yield from fenced(change.note[-most * 100 :])


def _text(change: StackChange) -> Iterator[str]:
    yield f"{change.name}: {change.status}{'' if change.ok else ', refused'}"
    yield from (f"  ! {danger.replace('`', '')}" for danger in change.dangers)
    yield from (f"  {line}" for finding in change.findings for line in str(finding).splitlines())
    yield from (f"  {_edit(edit, str)}" for edit in change.edits)
    yield from (f"  {what}: {was} -> {now}" for what, was, now in _costs(change))
    if unknown := _unknown(change):
        yield f"  Left out, for want of a price: {unknown}"
    if charges := _new_charges(change):
        yield f"  Also billed, by use: {charges}"
    if change.steps is not None:
        yield f"  {_counts(change)}"
        yield from (f"    {line}" for line in _steps(change) if change.status == "changed")
    yield from (f"  {line}" for line in change.note.splitlines())
    yield ""


def _edit(edit: KeyChange, quote: Callable[[str], str]) -> str:
    path, files = quote(edit.path[:200]), f" ({_files(edit.files, quote)})" if edit.files else ""
    if edit.before is None or edit.after is None:
        return f"{path} {'added' if edit.after else 'removed'}: {quote(edit.after or edit.before or '')}{files}"
    if edit.before == edit.after:
        return f"{path} changed"
    return f"{path}: {quote(edit.before)} -> {quote(edit.after)}{files}"


def _files(files: dict[str, str], quote: Callable[[str], str]) -> str:
    shown = list(files.items())[:_MOST_FILES]
    named = [f"{what} {quote((name if name.isprintable() else ascii(name))[-120:])}" for name, what in shown]
    return ", ".join(named) + (f" and {len(files) - len(shown):,} more" if len(files) > len(shown) else "")


def _costs(change: StackChange) -> list[tuple[str, str, str]]:
    was, now = (_amounts(cost) if cost else {} for cost in change.costs)
    return [(what, was.get(what, "-"), now.get(what, "-")) for what in was | now]


def _amounts(cost: Cost) -> dict[str, str]:
    # A bucket has no hourly line, and would put a row that says only "unknown" into every report.
    kept, hourly = total(cost.kept.values()), {line.item for line in cost.lines}
    return {
        "idle, per hour": str(cost.idle),
        "peak, per hour": str(cost.peak),
        **({"kept after destroy, per month": str(kept)} if cost.kept.keys() & hourly else {}),
        **{f"per run of {key}": cost.run(key) for key in cost.per_run_hour if key not in cost.entries},
        **{f"per run of {key} on {on}": str(each) for key, runs in cost.entries.items() for on, each in runs.items()},
    }


def _new_charges(change: StackChange) -> str:
    was, now = (cost.by_use if cost else [] for cost in change.costs)
    return "; ".join(each for each in now if each not in was)


def _unknown(change: StackChange) -> str:
    after = change.costs[1]
    return "; ".join(after.unknown) if after else ""


def _counts(change: StackChange) -> str:
    counts = ((sum(step.op == op for step in change.steps or []), done) for op, done in _OPERATIONS.items())
    return "Resources: " + (", ".join(f"{count} {done}" for count, done in counts if count) or "no change")


def _steps(change: StackChange) -> list[str]:
    steps = sorted(change.steps or [], key=lambda step: list(_OPERATIONS).index(step.op))
    return [f"{step.op:8}{step.token.rpartition(':')[2]} {step.name}" for step in steps]
