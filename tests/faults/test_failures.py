"""Promise 3: a failure stays with its dependents."""

import grpc
import pytest

import teletensor as tt
from support import assert_matches, here


@pytest.mark.parametrize("size", [3, 500_000], ids=["inline", "chunked"])
def test_a_failure_is_raised_on_reading_a_dependent_with_its_op_and_line(ctx, size):
    base, exponent = tt.full(size, 2), tt.full(size, -1)
    line = here(1)
    dependent = (base**exponent + 1)[::-1]
    unrelated = base + 1
    assert (unrelated.resolve() == 3).all()
    for _ in range(2):
        with pytest.raises(ValueError, match="pow: Integers to negative") as caught:
            dependent.resolve()
        assert isinstance(caught.value, tt.Error)
        assert caught.value.code is grpc.StatusCode.INVALID_ARGUMENT
        assert line in str(caught.value)
    ctx.sync()  # it has been seen


def test_an_op_that_has_run_well_can_still_fail(ctx):
    base, good, bad = tt.asarray([2, 2]), tt.asarray([1, 2]), tt.asarray([1, -1])
    for _ in range(3):
        assert_matches((base + 0) ** good, [2, 4])
        with pytest.raises(ValueError, match="negative"):
            ((base + 0) ** (bad + 0)).resolve()
    assert (base.tolist(), bad.tolist()) == ([2, 2], [1, -1])


def test_sync_raises_each_unseen_failure_once_and_in_order(ctx, failing):
    failing() + 1
    tt.zeros(10**13)
    with pytest.raises(ValueError, match="negative"):
        ctx.sync()
    with pytest.raises(MemoryError, match="80,000,000,000,000 bytes") as caught:
        ctx.sync()
    assert caught.value.code is grpc.StatusCode.RESOURCE_EXHAUSTED
    ctx.sync()


def test_status_and_debug_string_report_without_raising(ctx, failing):
    x = failing()
    status = x.status()
    assert not status.ok
    assert status.code is grpc.StatusCode.INVALID_ARGUMENT
    assert "negative" in status.message
    assert x.debug_string().startswith("TensorHandle(<pow: ")
    with pytest.raises(ValueError, match="negative"):
        x.summarize_value()
    ctx.close()
    assert "<the context is closed>" in x.debug_string()


@pytest.mark.parametrize(
    "update",
    [
        lambda x, bad: x.__iadd__(bad),
        lambda x, bad: x.__setitem__(slice(1, None), bad[1:]),
        lambda x, bad: x.__ipow__(tt.asarray([2, 2, -1])),
    ],
    ids=["operand", "assignment", "halfway"],
)
def test_a_failed_update_destroys_nothing(ctx, failing, live, update):
    x = tt.asarray([1, 2, 3]) + 1
    view = x[::-1]
    update(x, failing())
    x += 10
    with pytest.raises(ValueError, match=r"pow.*negative"):
        view.resolve()
    assert x.recover() is x
    assert_matches(view, [4, 3, 2])
    x += 1
    assert_matches(x.recover(), [3, 4, 5])
    assert live() == (1, 24)


def test_a_running_total_can_be_recovered(failing):
    total = tt.arange(4).sum()
    total += failing().sum()
    assert_matches(total.recover(), 6)


def test_recover_cannot_mend_what_was_never_good(failing):
    assert not failing().recover().status().ok


def test_a_failure_in_a_function_names_it_and_its_op(ctx):
    @tt.function
    def invert(x):
        return x + 1, x**-x

    line = here(1)
    first, _ = invert(tt.asarray([2]))
    with pytest.raises(ValueError, match=r"invert.*pow: Integers") as caught:
        first.resolve()
    assert line in str(caught.value)
