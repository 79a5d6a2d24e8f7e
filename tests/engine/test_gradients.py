"""An algorithm whose values are right must have the reference's gradients too."""

import pytest

import heurcache as hc
from support import verdict

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::heurcache.HeurcacheWarning")


def tracked(*shape):
    return torch.linspace(0.5, 2, torch.Size(shape).numel()).reshape(shape).requires_grad_()


def square(backward):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, gradient):
            return backward(gradient, *context.saved_tensors)

    return lambda x: Square.apply(x)


@pytest.mark.parametrize("shape", [(), (5, 7)])
@pytest.mark.parametrize(
    ("backward", "fault"),
    [
        (lambda g, x: 2 * g * x, None),
        (lambda g, x: g * x, "the gradient of x"),
        (lambda g, x: 2 * x, "the gradient of x"),
        (lambda g, x: None, "no gradient reaches x"),
        (lambda g, x: 1 // 0, "ZeroDivisionError"),
    ],
)
def test_a_custom_backward_is_checked(shape, backward, fault):
    x = tracked(*shape)
    rejected = verdict(lambda x: x**2, square(backward), x)
    assert rejected is None if fault is None else fault in rejected
    assert x.grad is None


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
@pytest.mark.parametrize(
    "backward",
    [
        lambda g, x: 2 * g * x.detach(),
        lambda g, x: 2 * g.detach() * x,
        lambda g, x: g * (x + x.detach()),
        lambda g, x: torch.from_numpy(2 * g.numpy() * x.detach().numpy()),
        lambda g, x: torch.no_grad()(torch.mul)(2 * g, x),
    ],
)
def test_a_right_gradient_must_have_the_right_derivative(backward, scale):
    x = (tracked(5, 7) * scale).detach().requires_grad_()
    assert "create_graph=True" in verdict(lambda x: x**2, square(backward), x)
    assert verdict(square(backward), square(backward), x) is None
    assert x.grad is None


def test_a_double_backward_that_raises_is_no_wrong_number():
    def written_out(x):
        return (x @ x.mT / 2).softmax(-1) @ x

    def fused(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)

    once = square(torch.autograd.function.once_differentiable(lambda g, x: 2 * g * x))
    on_host = square(lambda g, x: torch.from_numpy(2 * g.numpy() * x.numpy()))
    for pair in (written_out, fused), (lambda x: x**2, once), (lambda x: x**2, on_host):
        x = tracked(1, 2, 5, 4).detach().requires_grad_()
        assert (verdict(*pair, x), verdict(*pair[::-1], x)) == (None, None)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_second_derivatives_may_differ_at_a_kink(dtype):
    x = (tracked(5, 7) - 1).relu().to(dtype).detach().requires_grad_()
    assert verdict(lambda x: x.relu() ** 2, lambda x: x * x.clamp(min=0), x) is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "pair",
    [
        (lambda x: x.abs(), lambda x: (x * x).sqrt()),
        (lambda x: x * 2, lambda x: x.log().exp() * 2),
        (lambda x: x.softmax(1), lambda x: x.exp() / x.exp().sum(1, keepdim=True)),
        (lambda x: x.var(0), lambda x: (x - x.mean(0)).square().sum(0) / (len(x) - 1)),
    ],
)
def test_right_second_derivatives_pass_where_they_cancel(pair, dtype):
    x = tracked(5, 7).to(dtype).detach().requires_grad_()
    assert (verdict(*pair, x), verdict(*pair[::-1], x)) == (None, None)


def test_a_detached_input_is_found_wherever_it_lies():
    x, w, zero = tracked(4), tracked(4), torch.zeros(4, requires_grad=True)
    assert "reaches y" in verdict(lambda x, y: x * y, lambda x, y: x * y.detach(), x, w)
    assert "reaches x" in verdict(lambda x, y: x * y + 1, lambda x, y: x.detach() * y + 1, x, zero)
    assert "captured" in verdict(lambda x: x * w, lambda x: x * w.detach(), x)
    assert "captured" in verdict(lambda x: x * w.detach(), lambda x: x * w, x)
    assert verdict(lambda x: {"a": x * w}, lambda x: {"a": w * x}, x) is None
    assert verdict(lambda x: x * x, lambda x: x * x.detach(), x)
    layer = torch.nn.Linear(4, 3)
    assert "bias" in verdict(lambda m, x: m(x), lambda m, x: m.weight @ x + m.bias.data, layer, x)
    assert verdict(lambda m, x: m(x), lambda m, x: m.weight @ x + m.bias, layer, x) is None
    assert [each.grad for each in (x, w, zero, *layer.parameters())] == [None] * 5


def test_the_gradient_of_a_written_argument_is_checked():
    def add(detach):
        def body(total, x):
            total += x * (x.detach() if detach else x)

        return body

    assert "gradient" in verdict(add(False), add(True), torch.ones(4), tracked(4), mutates="total")


def test_a_function_may_differentiate_by_a_tensor_of_its_own():
    w = tracked(4)

    def force(energy):
        def body(x):
            x = x.detach().requires_grad_()
            return torch.autograd.grad(energy(x).sum(), x, create_graph=True)[0]

        return body

    assert not verdict(force(lambda x: w * x**2), force(lambda x: x * x * w), torch.ones(4))
    assert verdict(force(lambda x: w * w * x), force(lambda x: w * w.data * x), torch.ones(4))


@pytest.mark.parametrize("sound", [True, False])
def test_training_gets_right_gradients_and_runs_each_hook_once(clock, sound):
    ran, hooked = [], []
    op = hc.operator(name="square")(lambda x: clock.spend(0.01) or x**2)
    fast = square(lambda g, x: (1 + sound) * g * x)
    op.algorithm(name="fast")(lambda x: ran.append(1) or fast(x))
    for step in range(200):
        x = tracked(20 + step * 7 % 23)
        inner = x * 1
        inner.register_hook(hooked.append)
        ran.clear()
        op(inner).sum().backward()
        torch.testing.assert_close(x.grad, 2 * x.detach())
    assert (len(hooked), bool(ran)) == (200, sound)


def test_a_captured_tensors_hooks_are_never_run():
    w, hooked = tracked(4), []
    w.register_hook(hooked.append)
    op = hc.operator(name="weighted")(lambda x: x * w)
    op.algorithm(name="swapped")(lambda x: w * x)
    assert "hooks" in op.tune(torch.ones(4)).note
    assert hooked == []


def test_a_pass_does_not_vouch_for_another_tensor_in_a_dict(clock):
    op = hc.operator(name="product")(lambda d: clock.spend(0.01) or d["x"] * d["y"])
    op.algorithm(name="detached")(lambda d: d["x"] * d["y"].detach())
    first = {"x": tracked(4), "y": torch.ones(4)}
    assert op.tune(first).chosen == "detached"
    op(first), op(first)
    both = {"x": tracked(4), "y": tracked(4)}
    op(both).sum().backward()
    assert both["y"].grad is not None


def test_a_checkpoint_recomputes_what_it_ran(clock):
    from torch.utils.checkpoint import checkpoint

    op = hc.operator(name="cube")(lambda x: clock.spend(0.01) or x**3)
    op.algorithm(name="products")(lambda x: x * x * x)
    hc.configure(mode="tune")
    x = tracked(5)
    checkpoint(op, x, use_reentrant=False).sum().backward()
    torch.testing.assert_close(x.grad, 3 * x.detach() ** 2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("rows", "columns"), [(64, 100), (3000, 3)])
def test_a_gradient_that_cancels_is_only_rounding_errors(seed, rows, columns):
    random = torch.Generator().manual_seed(seed)
    x, bias = (torch.randn(n, columns, generator=random, requires_grad=True) for n in (rows, 1))

    def reference(x, bias):
        return torch.nn.functional.batch_norm(x + bias, None, None, training=True)

    def by_hand(x, bias):
        y = x + bias
        return (y - y.mean(0)) / (y.var(0, correction=0) + 1e-5).sqrt()

    def leaking(x, bias):
        return by_hand(x, bias) + (bias - bias.detach()) / 100

    assert verdict(reference, by_hand, x, bias) is None
    assert verdict(by_hand, reference, x, bias) is None
    assert "gradient of bias" in verdict(reference, leaking, x, bias)
