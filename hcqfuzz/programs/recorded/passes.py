"""The shrinker's passes for a recorded program.

They only take away. A pass that puts other operations in could arrive at another of tinygrad's faults.
"""

from dataclasses import replace

from ..form import Name, Program, Statement, rewritten, walk
from ..judge import Result
from ..reference import NumpyRun
from ..simplify import Candidates, Pass, as_input, earlier_end, fewer_blocks, plainer_inputs, smaller_shapes
from .inputs import input_like
from .recording import writes

SHORT = 60  # statements. The passes that try one statement at a time wait until then


def to_first_wrong_value(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    if failure.mismatch and not any(each.body for each in program):
        end = [place for place, each in enumerate(program) if each.op == "check"][failure.mismatch.check]
        yield (*(each for each in program[:end] if each.op != "check"), program[end])


def without(program: Program, part: list[Statement], reference: NumpyRun) -> Program:
    """Inputs stand in for what these statements gave."""
    inputs = []
    for each in part:
        if each.out:
            made = as_input(value := reference.first_values[each.out])
            like = each.gives and each.gives._replace(shape=value.shape)
            inputs.append(replace(input_like(each.out, like), args=made.args) if like else made)
    gone = set(map(id, part))
    program = (*inputs, *rewritten(program, lambda each: () if id(each) in gone else (each,)))
    idle = {Name(each.out or "") for each in program if each.op == "data"}
    idle -= {each.args[0] for each in walk(program) if writes(each)}

    def busy(each: Statement) -> Program:
        if each.op != "realize":
            return (each,)
        left = tuple(name for name in each.args if name not in idle)
        return (replace(each, args=left),) if left else ()

    return rewritten(program, busy)


def smaller_parts(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    """Gives the program without a half of its statements, then without a quarter, and so on."""
    statements = [each for each in walk(program) if each.op != "data" and not each.body]
    size = len(statements)
    while size > 1:
        size = (size + 1) // 2
        for start in range(0, len(statements), size):
            yield without(program, statements[start : start + size], reference)


def fewer_results(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    for place, each in reversed(list(enumerate(program))):
        if each.op == "realize" and (half := len(each.args) // 2):
            for kept in (each.args[:half], each.args[half:]):
                yield (*program[:place], replace(each, args=kept), *program[place + 1 :])


def when_short(candidates: Pass) -> Pass:
    return lambda program, *rest: candidates(program, *rest) if len(list(walk(program))) <= SHORT else iter(())


PASSES: tuple[Pass, ...] = (
    *(to_first_wrong_value, fewer_blocks, fewer_results, smaller_parts),
    *map(when_short, (earlier_end, smaller_shapes, plainer_inputs)),
)
