"""Small programs: their form, the generator, the reference and the comparison. Nothing here runs tinygrad."""

import ast
import json
import math
import subprocess
import sys

import numpy as np
import pytest
from tinygrad import Tensor, nn

from hcqfuzz.programs.compare import Mismatch, Observed, compare
from hcqfuzz.programs.depths import Depth
from hcqfuzz.programs.form import Devices, Invalid, Name, Statement, from_json, to_json, walk
from hcqfuzz.programs.generate import OPS, generate
from hcqfuzz.programs.judge import masked, verdict_of
from hcqfuzz.programs.reference import NumpyRun
from hcqfuzz.programs.source import runnable
from hcqfuzz.programs.worker import CallSite, Ending

LEFT_OUT = {
    "it describes a tensor, and the comparison reads shape and dtype": "device dtype element_size is_floating_point "
    "max_numel max_shape nbytes ndim numel shape size is_param is_param_",
    "every check reads through numpy or tolist": "data item numpy tolist",
    "it takes or gives tinygrad's internal graph": "alu as_param call callify const custom_kernel linear_with_vars "
    "schedule_linear ufix uop uprod usum",
    "its contents are undefined": "empty empty_like invalids",
    "it needs a file, the network, a pointer or a video decoder": "decode_hevc_frame from_blob from_url",
    "it is a setting's way to do an operation of the table": "image_conv2d image_dot",
    "it only scales or rearranges rand, randn or uniform": "glorot_uniform kaiming_normal kaiming_uniform manual_seed "
    "multinomial normal rand_like randn_like random_bits randperm scaled_uniform threefry",
    "it rebinds a Python object and computes nothing": "replace sequential shard_ to_",
    "one call builds dozens of kernels, which takes as long as a hundred programs": "hash keccak newton_schulz qr svd "
    "nn.optim.Muon",
    "it needs the indices of a pooling with the same arguments": "max_unpool2d",
    "it is another name for, or the base of, a class of the table": "nn.BatchNorm2d nn.BatchNorm3d nn.Conv1d "
    "nn.ConvTranspose1d nn.optim.LARS nn.optim.Optimizer nn.optim.OptimizerGroup",
}


def data(out, values, dtype="float32", shape=None, **options):
    return Statement("data", (values, shape or (len(values),)), {"dtype": dtype, "realize": True, **options}, out)


def step(out, op, *args, **kwargs):
    def name(leaf):
        return Name(leaf[1:]) if isinstance(leaf, str) and leaf.startswith("$") else leaf

    return Statement(op, args, kwargs, out).mapped(name)


def check(name):
    return step(None, "check", f"${name}")


def judged(program, got):
    reference = NumpyRun().run(program)
    (expected,) = reference.checked
    return compare(program, reference, [Observed(expected.dtype, expected.shape, got)])


@pytest.fixture(scope="module")
def drawn():
    return [generate(7, number) for number in range(500)]


def test_the_table_has_every_public_method_or_a_reason():
    def classes(module):
        own = [name for name, item in vars(module).items() if getattr(item, "__module__", "") == module.__name__]
        return {f"{module.__name__.removeprefix('tinygrad.')}.{name}" for name in own if name[0].isupper()}

    public = {name for name in dir(Tensor) if not name.startswith("_")} | classes(nn) | classes(nn.optim)
    assert public - (OPS.keys() - {"data"}) == {name for names in LEFT_OUT.values() for name in names.split()}


def test_a_seed_gives_the_same_programs_in_another_process(drawn):
    code = "from hcqfuzz.programs.generate import *; from hcqfuzz.programs.form import to_json; import json\n"
    code += "print(json.dumps([to_json(generate(7, number)[0]) for number in range(60, 0, -1)]))"
    printed = subprocess.check_output(
        [sys.executable, "-c", f"import os; {code}"], env={"PYTHONHASHSEED": "123", "PYTHONPATH": ":".join(sys.path)}
    )
    assert json.loads(printed) == [to_json(program) for program, _ in drawn[60:0:-1]]


def test_a_program_survives_strict_json_and_is_python(drawn):
    for program, _ in drawn:
        source = runnable(program)
        ast.parse(source)
        assert runnable(from_json(json.loads(json.dumps(to_json(program), allow_nan=False)))) == source


def test_another_format_is_refused():
    with pytest.raises(ValueError, match="format 99"):
        from_json({"format": 99, "statements": []})


def test_programs_are_mostly_short_and_still_reach_every_feature(drawn):
    lengths = sorted(sum(each.op not in ("data", "check") for each in walk(program)) for program, _ in drawn)
    assert lengths[len(lengths) // 2] <= 3 < 8 <= lengths[-1]
    used = {each.op for program, _ in drawn for each in walk(program)}
    assert used >= {"jit block", "function block", "gradient", "backward", "Variable", "shard", "setitem", "assign"}
    assert len(used) > len(OPS) / 2


def test_on_one_card_programs_keep_to_it_and_work_its_queues():
    statements = [each for number in range(100) for each in walk(generate(7, number, 1, on_card=True)[0])]
    named = {leaf.numbers for each in statements for leaf in each.leaves() if isinstance(leaf, Devices)}
    assert named == {(0,)} and sum(each.op == "relay" for each in statements) > 5


def test_the_comparison_accepts_the_reference_and_catches_nearly_any_spoilt_element(drawn):
    caught = []
    for program, reference in drawn[:120]:
        observed = [Observed(value.dtype, value.shape, value.array.copy()) for value in reference.checked]
        assert compare(program, reference, observed) is True
        if (contents := observed[0].contents).size:
            first = contents.flat[0]
            contents.flat[0] = (
                not first if contents.dtype == bool else 1.5 * first + 1 if contents.dtype == float else first + 1
            )
            try:
                caught.append(isinstance(compare(program, reference, observed), Mismatch))
            except Invalid:
                caught.append(False)
    assert sum(caught) > 0.85 * len(caught)


def test_a_float_may_be_off_by_its_rounding_and_no_more():
    program = (data("x", [1.0, 3.0]), step("y", "*", "$x", 0.1), check("y"))
    assert judged(program, [0.1 * (1 + 3e-7), 0.3]) is True
    assert judged(program, [0.1, 0.3 * (1 + 1e-5)]).places.tolist() == [1]


def test_the_tolerance_grows_where_terms_cancel():
    program = (data("x", [1000.0, 0.5, -1000.0]), step("y", "sum", "$x"), check("y"))
    assert judged(program, 0.5002) is True
    assert isinstance(judged(program, 0.51), Mismatch)


def test_an_integer_is_compared_exactly_beyond_what_a_float_holds():
    program = (data("x", [2**60], "int64"), step("y", "+", "$x", 1), check("y"))
    assert judged(program, np.array([2**60 + 1])) is True
    assert isinstance(judged(program, np.array([2**60])), Mismatch)


def test_what_rounding_decides_is_left_out_and_the_rest_is_not():
    program = (data("x", [3.0, 4.0]), step("y", "/", "$x", 3.0), step("z", "floor", "$y"), check("z"))
    assert judged(program, [0.0, 1.0]) is True
    assert judged(program, [1.0, 0.0]).places.tolist() == [1]


def test_nothing_is_checked_by_a_result_that_is_all_unspecified():
    assert judged((data("x", [math.inf]), step("y", "*", "$x", 0.0), check("y")), [0.0]) is False
    assert isinstance(judged((data("x", [-1.0]), step("y", "sqrt", "$x"), check("y")), [0.0]), Mismatch)


def test_a_divisor_that_may_round_to_zero_leaves_the_remainder_open():
    inputs = data("x", [3.0, 7.0]), data("zero", [0.0, 0.0])
    program = (*inputs, step("y", "//", "$x", 3.0), step("z", "%", "$zero", "$y"), check("z"))
    assert judged(program, [math.nan, 0.0]) is True
    assert judged(program, [0.0, math.nan]).places.tolist() == [1]


def test_a_result_within_its_error_of_zero_may_be_zero():
    program = (data("x", [-1e-30, -2.0]), step("y", "celu", "$x"), step("z", "cast", "$y", dtype="bool"), check("z"))
    assert judged(program, [False, True]) is True and isinstance(judged(program, [True, False]), Mismatch)


def test_a_tie_beside_a_jump_is_left_out():
    program = (data("x", [-1.5625], "float16"), step("y", "selu", "$x", alpha=0.5), step("z", "%", 12, "$y"))
    assert judged((*program, step("w", "<", -0.043212890625, "$z"), check("w")), [True]) is False


def test_a_kernels_name_is_no_part_of_a_signature():
    assert masked("unbound n used by E_3") == masked("unbound n used by r_2_5_4") != masked("unbound m used by E_3")


def test_the_references_own_overflow_is_not_expected():
    program = (data("x", [sys.float_info.max], "float64"), step("y", "gelu", "$x"), check("y"))
    with np.errstate(all="ignore"):
        assert not isinstance(judged(program, [sys.float_info.max]), Mismatch)


@pytest.mark.parametrize(("size", "verdict"), [(4, "hang"), (70_000, "unsupported")])
def test_only_a_small_program_hangs_by_running_out_of_time(size, verdict):
    program = (data("x", [1.0], shape=(size,)), step("y", "sum", "$x"), check("y"))
    stuck = Ending(error="Stuck", frames=[CallSite("/tinygrad/runtime/ops_cpu.py", "wait")])
    assert verdict_of(stuck, program, NumpyRun().run(program), Depth.WHOLE).verdict == verdict


def signature_of(ending, *program):
    return verdict_of(ending, program, NumpyRun().run(program), Depth.WHOLE).signature


def test_on_shards_all_errors_of_one_program_are_one_bug_and_its_wrong_values_another():
    program = (data("x", [1.0, 2.0], devices=Devices((0, 1)), axis=0), step("y", "neg", "$x"), check("y"))
    frames = [CallSite("/tinygrad/tensor.py", "realize"), CallSite("/tinygrad/schedule/multi.py", "rule")]
    errors = {signature_of(Ending([], error, "no", frames), *program) for error in ("KeyError", "IndexError")}
    wrong = signature_of(Ending([Observed("float32", (2,), np.array([5.0, 5.0]))]), *program)
    assert errors == {"an error from neg, shard"} and wrong == "wrong values from neg, shard"


def test_an_option_that_a_block_needs_is_part_of_the_cause():
    block = Statement("function block", kwargs={"precompile": True}, body=(step("y", "neg", "$x"),))
    wrong = Ending([Observed("float32", (3,), np.array([5.0, 5.0, 5.0]))])
    assert signature_of(wrong, X, block, check("y")) == "wrong values from function, neg, with precompile"


X = data("x", [1.0, 0.0, 3.0])
UNDEFINED = {
    "signed overflow": (data("x", [127], "int8"), step("y", "+", "$x", 1)),
    "division by zero": (data("x", [0], "int32"), step("y", "//", 1, "$x")),
    "an index beyond int64": (data("x", [1.0]), data("i", [2**64 - 1], "uint64"), step("y", "gather", "$x", 0, "$i")),
    "a cast that overflows": (data("x", [300.0]), step("y", "cast", "$x", dtype="uint8")),
    "a shift by the width": (data("x", [1], "uint8"), step("y", "<<", "$x", 8)),
    "a gradient at a kink": (X, step("y", "relu", "$x"), step("s", "sum", "$y"), step("g", "gradient", "$s", "$x")),
    "a gradient at a tie of a tensor with itself": (
        X,
        step("y", "maximum", "$x", "$x"),
        step("s", "sum", "$y"),
        step("g", "gradient", "$s", "$x"),
    ),
    "a gradient across a realize": (
        X,
        step("s", "sum", "$x"),
        step(None, "realize", "$s"),
        step("g", "gradient", "$s", "$x"),
    ),
    "a lazy reader after the write was realized": (
        X,
        step("y", "+", "$x", 1),
        step(None, "+=", "$x", 2),
        check("x"),
        check("y"),
    ),
    "an old view after a write": (X, step("y", "flip", "$x", 0), step(None, "+=", "$x", 2), check("y")),
    "a write to an expanded view": (X, step("y", "expand", "$x", (2, 3)), step(None, "assign", "$y", 0.0)),
    "a bound beyond a symbolic length": (
        X,
        step("n", "Variable", "n", 1, 3, [3]),
        step("y", "slice by Variable", "$x", (slice("$n"),)),
        step("z", "slice by Variable", "$y", (slice(2),)),
    ),
}


@pytest.mark.parametrize("name", UNDEFINED)
def test_a_program_without_one_right_answer_is_invalid(name):
    NumpyRun().run(UNDEFINED[name][:-1])
    with pytest.raises(Invalid):
        NumpyRun().run(UNDEFINED[name])


def test_a_write_reaches_the_tensor_behind_a_view_and_not_an_earlier_reader():
    through_view = (X, step("v", "getitem", "$x", (slice(None, None, -2),)), step("b", "bitcast", "$v", dtype="int32"))
    through_view += (data("bits", [0x40000000, 0], "int32"), step(None, "assign", "$b", "$bits"), check("x"))
    assert NumpyRun().run(through_view).checked[0].array.tolist() == [0, 0, 2]
    together = (
        X,
        step("y", "*", "$x", 2),
        step(None, "+=", "$x", 1),
        step(None, "realize", "$x", "$y"),
        check("x"),
        check("y"),
    )
    assert [value.array.tolist() for value in NumpyRun().run(together).checked] == [[2, 1, 4], [2, 0, 6]]
