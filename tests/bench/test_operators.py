"""Building and calling cases, with torch itself as the judge."""

import subprocess
import sys
from itertools import cycle

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from packhouse_shared.bench.arguments import parse_arguments
from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.results import Method
from packhouse_shared.bench.sampling import estimate
from packhouse_workers.bench.operators import resolve
from packhouse_workers.bench.sampler import Effort, Sampler
from packhouse_workers.bench.timing import Timer
from packhouse_workers.capture.logged_calls import operator_calls


@pytest.fixture(scope="module")
def timer():
    return Timer("cpu", Method(), memory_bytes=100_000_000)


def spelled(text):
    """`gather T(...), 0` stands for aten.gather.default with those arguments."""
    name, _, args = text.partition(" ")
    return f"aten.{name}" + ("" if "." in name else ".default"), args if args.startswith(
        "(("
    ) else f"(({args},), {{}})"


def build(timer, text):
    name, args = spelled(text)
    return timer.build(*resolve(name, parse_arguments(args)))


def test_tensors_have_the_exact_layout(timer):
    layouts = "T([4, 3], f16, stride=(1, 9)), T([4, 3], i32, stride=(0, 1)), T([0, 3], b8), T([], c32)"
    (tensors,) = build(timer, f"cat [{layouts}]").positional
    assert [(each.shape, each.stride(), each.dtype) for each in tensors] == [
        ((4, 3), (1, 9), torch.float16),
        ((4, 3), (0, 1), torch.int32),
        ((0, 3), (3, 1), torch.bool),
        ((), (), torch.complex32),
    ]


# Tables are smaller than the integers that a tensor gets by default, so these need their rules.
NEEDS_VALID_VALUES = [
    "gather T([9, 2], f32), -1, T([9, 50], i64, stride=(0, 1))",
    "scatter.src T([2, 9], f32), 0, T([2, 9], i64), T([2, 9], f32)",
    "scatter_add_ T([2], f32), 0, T([50], i64), T([50], f32)",
    "index_select T([9, 2], f32), 1, T([50], i64)",
    "index_add T([2, 3], f32), 0, T([50], i64), T([50, 3], f32)",
    "index.Tensor T([9, 3, 2], f32), [None, T([50], i64), T([50], i64)]",
    "index.Tensor T([9, 3, 2], f32), [T([9, 3], b8), T([5], i64)]",
    "index_put_ T([40, 3], f32), [T([40], b8)], T([7, 3], f32)",
    "_index_put_impl_ T([2, 4], f32), [T([50], i64)], T([50, 4], f32), True, False",
    "take T([2], f32), T([50], i64)",
    "embedding T([2, 4], f32), T([5, 10], i64)",
    "embedding_backward T([50, 4], f32), T([50], i64), 2, -1, False, False",
    "_embedding_bag T([2, 4], f32), T([50], i64), T([7], i64), False, 0, False, T([50], f32)",
    "_embedding_bag T([2, 4], f32), T([50], i32), T([7], i32), False, 1, False, None, True",
    "nll_loss_forward T([50, 2], f32), T([50], i64), None, 1, -100",
    "nll_loss_backward T([], f32), T([50, 2], f32), T([50], i64), None, 1, -100, T([], f32)",
    "nll_loss2d_forward T([2, 2, 5, 5], f32), T([2, 5, 5], i64), None, 1, -100",
    "cross_entropy_loss T([50, 2], f32), T([50], i64)",
    "max_unpool2d T([9, 1, 1, 1], f32), T([9, 1, 1, 1], i64), [1, 2]",
    "one_hot T([50], i64), 2",
    "repeat_interleave.Tensor ((T([5], i64),), {'output_size': 7})",
    "masked_scatter T([50], f32), T([50], b8), T([3], f32)",
    "floor_divide T([50], i64), T([50], i64)",
    "binary_cross_entropy T([50], f32), T([50], f32)",
    "log T([50], f32)",
    "rsqrt_ T([50], f32)",
    "native_batch_norm T([4, 50], f32), None, None, T([50], f32), T([50], f32), False, 0.1, 1e-05",
    "zeros (([2],), {'dtype': i64, 'device': 'cuda', 'layout': torch.strided})",
]


@pytest.mark.parametrize("text", NEEDS_VALID_VALUES, ids=lambda text: text.split()[0])
def test_values_are_valid_for_the_operator(timer, text):
    result = build(timer, text).bound()()
    assert (result[0] if isinstance(result, tuple) else result).isfinite().all()
    assert timer.run(*spelled(text)).median_us > 0


def test_indices_use_the_whole_range(timer):
    assert set(build(timer, "embedding T([30, 4], f32), T([2000], i64)").positional[1].tolist()) == set(
        range(30)
    )


def test_pooling_indices_lie_in_their_own_windows(timer):
    rest = "[2, 2], [2, 2], [0, 0], [1, 1], False, T([1, 2, 3, 4], i64)"
    text = f"max_pool2d_with_indices_backward T([1, 2, 3, 4], f32), T([1, 2, 6, 8], f32), {rest}"
    call = build(timer, text)
    torch.testing.assert_close(torch.nn.functional.avg_pool2d(call.bound()(), 2) * 4, call.positional[0])


@pytest.mark.parametrize(
    ("text", "shape", "forward"),
    [
        ("sum.SymInt T([3, 4], f32), [0], True", [1, 4], lambda x: x.expand(3, 4)),
        (
            "upsample_nearest2d_backward.vec T([1, 2, 6, 9], f32), None, [1, 2, 3, 3], [2.0, 3.0]",
            [1, 2, 3, 3],
            lambda x: torch.nn.functional.interpolate(x, scale_factor=(2, 3)),
        ),
        (
            "upsample_bilinear2d_backward.vec T([1, 2, 5, 7], f32), [5, 7], [1, 2, 3, 3], True, None",
            [1, 2, 3, 3],
            lambda x: torch.nn.functional.interpolate(x, (5, 7), mode="bilinear", align_corners=True),
        ),
        (
            "im2col_backward T([1, 18, 9], f32), [6, 6], [3, 3], [1, 1], [1, 1], [2, 2]",
            [1, 2, 6, 6],
            lambda x: torch.nn.functional.unfold(x, 3, 1, 1, 2),
        ),
        (
            "col2im_backward T([1, 2, 6, 6], f32), [3, 3], [1, 1], [1, 1], [2, 2]",
            [1, 18, 9],
            lambda x: torch.nn.functional.fold(x, 6, 3, 1, 1, 2),
        ),
    ],
)
def test_a_renamed_operator_gives_what_autograd_does(timer, text, shape, forward):
    call, source = build(timer, text), torch.zeros(shape, requires_grad=True)
    with torch.enable_grad():
        (expected,) = torch.autograd.grad(forward(source), source, call.positional[0])
    torch.testing.assert_close(call.bound()(), expected)
    assert timer.run(*spelled(text), timed=False).runs_as == str(call.operator)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("aten.from_file.default", "'{file}', True, 4"),
        ("aten.from_file.out", "'{file}', True, 4"),
        ("aten.save.default", "T([1], f32), '{file}'"),
        ("aten._print.default", "'{file}'"),
        ("aten.__class__.default", "1"),
        ("aten.add.overloads", "1"),
        ("os.mkdir.default", "'{file}'"),
        ("debugprims.load_tensor.default", "'{file}'"),
    ],
)
def test_only_tensor_operators_are_called(timer, name, args, tmp_path):
    result = timer.run(name, f"(({args.format(file=tmp_path / 'made')},), {{}})")
    assert result.status == "failed" and "tensor" in result.reason
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("relu T([1000000, 1000000], f32)", "skipped", "4,000.0 GB"),
        ("mm T([100000, 1], f32), T([1, 100000], f32)", "skipped", "40.0 GB"),
        ("relu T([2], f32, stride=(1000000000,))", "skipped", "4.0 GB"),
        ("relu T([999999999999999999, 999999999999999999], f32)", "skipped", "too large"),
        ("sin T([2], f8e5m2)", "skipped", "not supported on cpu"),
        ("mm T([2, 3], f32), T([2, 3], f32)", "failed", "cannot be multiplied"),
        ("relu T([2], f32), 1", "failed", "too many arguments"),
    ],
)
def test_a_case_that_cannot_run_says_why(timer, text, status, words):
    result = timer.run(*spelled(text))
    assert (result.status, result.median_us) == (status, None) and words in result.reason


@pytest.mark.parametrize("text", ["mul_.Tensor T([5], f32), 0.001", "unsqueeze_ T([5], f32), 0"])
def test_an_in_place_call_starts_from_the_same_tensor_each_time(timer, text):
    call = build(timer, text)
    first, restore = call.positional[0].clone(), call.restorer()
    timer.clock.time(call.bound(), restore, 100)
    assert torch.equal(call.positional[0], call.operator(first, call.positional[1]))


@pytest.mark.parametrize(
    "text",
    [
        "addmm T([5], f32), T([3, 4], f32), T([4, 5], f32)",
        "bmm T([2, 3, 4], f32), T([2, 4, 5], f32)",
        "matmul T([7, 1, 3, 4], f32), T([2, 4, 5], f32)",
        "linear T([2, 3, 4], f32), T([5, 4], f32)",
        "conv2d T([2, 4, 9, 8], f32), T([6, 2, 3, 2], f32), None, [2], [1, 0], [1, 2], 2",
        "convolution T([2, 4, 9], f32), T([4, 3, 3], f32), None, [2], [1], [1], True, [1], 2",
        "convolution_backward T([2, 6, 4], f32), T([2, 4, 9], f32), T([6, 4, 3], f32), "
        "[0], [2], [0], [1], False, [0], 1, [True, True, False]",
    ],
    ids=lambda text: text.split()[0],
)
def test_flops_are_those_that_torch_counts(timer, text):
    with FlopCounterMode(display=False) as counter:
        build(timer, text).bound()()
    assert timer.run(*spelled(text), timed=False).flops == counter.get_total_flops() > 0


@pytest.mark.parametrize(
    ("text", "moved"),
    [
        ("add.Tensor T([10, 10], f32), T([10, 10], f16, stride=(0, 1))", 400 + 20 + 400),
        ("relu_ T([10], f32)", 40 + 40),
        ("embedding T([1000, 10], f32), T([2], i64)", 80 + 16 + 80),
        ("new_zeros T([1000], f32), [10]", 40),
        ("_unsafe_view T([10, 10], f32), [100]", 0),
    ],
)
def test_bytes_moved(timer, text, moved):
    assert timer.run(*spelled(text), timed=False).bytes == moved


class Scripted:
    on_host = False

    def __init__(self, times):
        self._times = cycle(times)

    def time(self, call, restore, count):
        return [next(self._times)] * count


@pytest.mark.parametrize(
    ("times", "samples", "noisy"),
    [
        ([100, 101, 99], 9, False),
        ([100, 300], 200, True),
        ([1e8, 1.01e8], 3, False),
        ([1e9, 1.01e9], 2, False),
        ([1e8, 2e8], 3, True),
    ],
)
def test_sampling_stops_once_the_interval_is_tight_and_else_says_so(times, samples, noisy):
    result = Sampler(Scripted(times), 0.02, Effort(most_seconds=900)).measure(None, None, times[0] / 1e6)
    assert (len(result.samples_us), result.noisy) == (samples, noisy)


def test_a_slow_call_is_timed_past_its_first_page_faults_and_a_busy_neighbour():
    times, busy = [2e5, 1.5e5, 1.5e5, 1.5e5, 1e5, 1.01e5, 1.02e5], {1, 2, 3}

    class Shared(Scripted):
        calls, is_busy = 0, False

        def time(self, *arguments):
            self.is_busy, self.calls = self.calls in busy, self.calls + 1
            return super().time(*arguments)

        def read(self):
            return 9 if self.is_busy else 5

        def is_quiet(self, reading):
            return reading == 5

        def find_quiet(self, seconds):
            self.is_busy = False

    sampler = Sampler(core := Shared(times), 0.02, Effort(most_seconds=900))
    sampler.probe = core
    result = sampler.measure(None, None, 0.2)
    assert (result.samples_us, result.noisy, result.probe_us) == (times[-3:], False, 5)


def test_the_interval_holds_the_true_median_as_often_as_it_claims():
    draws = torch.empty(2000, 25).exponential_(generator=torch.Generator().manual_seed(0))
    held = sum(found.low <= 0.6931 <= found.high for found in map(estimate, draws.tolist()))
    assert 0.94 < held / 2000 < 0.975


def test_a_traced_model_gives_cases_that_run(timer):
    class Model(torch.nn.Module):
        def forward(self, x, ids):
            x = x.relu().relu().t()[ids].to(torch.float16)
            return x + torch.arange(x.shape[0])[:, None], x.nonzero().float()

    example = torch.rand(4, 3), torch.tensor([0, 2])
    program = torch.export.export(Model(), example, dynamic_shapes=({0: torch.export.Dim("n")}, None))
    cases = [Case(each.operator, each.args, {"m": each.count}) for each in operator_calls(program.graph)]
    assert Case("aten.relu.default", "((T([4, 3], f32),), {})", {"m": 2}) in cases
    assert (
        Case("aten.index.Tensor", "((T([3, 4], f32, stride=(1, 3)), [T([2], i64)]), {})", {"m": 1}) in cases
    )
    assert {timer.run(case.operator, case.args, timed=False).status for case in cases} == {"ok"}


def test_the_process_that_drives_a_run_needs_only_the_standard_library():
    code = """
import sys
sys.modules["torch"] = None
before = set(sys.modules)
import packhouse.bench.files, packhouse_workers.bench.local, packhouse_workers.bench.child
print(*{name.split(".")[0] for name in set(sys.modules) - before} - set(sys.stdlib_module_names))
"""
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(imported.split()) == {"packhouse", "packhouse_shared", "packhouse_workers"}
