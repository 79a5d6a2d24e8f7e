"""Ways of writing `forward`, compared with PyTorch's run: values, strides and side effects."""

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402

from heurcache.torch import accelerate  # noqa: E402
from torch_models import assert_same, block, checked, image, left_to_pytorch, model_of  # noqa: E402


def helper(y, x):
    return F.relu(y + x, inplace=True)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: torch.relu(m.bn(m.a(x))),
        lambda m, x: F.hardswish(x + m.bn(m.a(x))),
        lambda m, x: torch.add(m.a(x), m.b(x)).sigmoid(),
        lambda m, x: m.a(x).add_(x).relu_(),
        lambda m, x: m.a(x).relu() + m.b(x),
        lambda m, x: m.b(x) + m.a(x).relu(),
        lambda m, x: helper(m.a(x), x),
        lambda m, x: m.bn(m.a(m.bn(m.b(m.a(x).relu())))),
        lambda m, x, mask=None: m.a(x).relu() if mask is None else x,
        lambda m, x: m.bn(m.a(x)).view(x.size(0), -1),
        lambda m, x: {"maps": [m.a(x).relu(), x], "count": 2},
    ],
)
def test_these_are_folded(forward):
    assert left_to_pytorch(checked(model_of(forward)), image()) == set()


def used_twice(m, x):
    y = m.a(x)
    return m.bn(y).relu() + y, y + y


def adds_into_its_input(m, x):
    alias = x
    x += m.a(x)
    return alias.relu()


def adds_into_a_kept_value(m, x):
    kept = y = m.a(x)
    y += m.b(x)
    return kept, y


def changes_the_input_before_the_add(m, x):
    y = m.a(x)
    x.mul_(2)
    return y + x


def changes_the_input_with_an_activation(m, x):
    return m.a(x) + F.relu(x, inplace=True)


def activates_without_using_the_result(m, x):
    y = m.a(x)
    y.relu_()
    return y


def writes_through_a_view(m, x):
    y = m.a(x)
    y.flatten(1).mul_(2)
    return m.b(y)


def writes_through_a_flat_alias(m, x):
    y = m.a(x)
    y.flatten(1).relu_()
    return m.b(y)


def writes_to_a_slice(m, x):
    y = m.a(x)
    y[:, 0] = 0
    return y.relu()


def counts_on_a_copy(m, x):
    rows = more = x.size(2)
    more += 1
    return m.a(x) * rows + more


def catches(m, x):
    try:
        return m.a(x).view(5, -1)
    except RuntimeError:
        return m.b(x)


def autocasts(m, x):
    with torch.autocast("cpu"):
        return m.a(x).relu()


@pytest.mark.parametrize(
    "forward",
    [
        used_twice,
        adds_into_its_input,
        adds_into_a_kept_value,
        changes_the_input_before_the_add,
        changes_the_input_with_an_activation,
        activates_without_using_the_result,
        writes_through_a_view,
        writes_through_a_flat_alias,
        writes_to_a_slice,
        counts_on_a_copy,
        catches,
        autocasts,
        lambda m, x: m.bn(m.a(x).relu()),
        lambda m, x: m.bn(m.a(x) + x),
        lambda m, x: m.a(x).relu() + x,
        lambda m, x: m.a(x) + x + m.b(x),
        lambda m, x: torch.add(m.a(x), x, alpha=2).relu(),
        lambda m, x: x.add(m.a(x), alpha=-1),
        lambda m, x: torch.add(m.a(x), x, out=x),
        lambda m, x: (m.a(x) + 1).relu() + (2 - m.b(x)),
        lambda m, x: (x.size(1) + m.a(x)).relu(),
        lambda m, x: (x[:1, :, :1] + m.a(x)).relu(),
        lambda m, x: (x + m.a(x[:1])).relu(),
        lambda m, x: (x.double() + m.a(x)).relu(),
        lambda m, x: (x[:1].expand(2, -1, -1, -1) + m.a(x)).relu(),
        lambda m, x: m.a(x) + torch.randn(7),
        lambda m, x: m.a(x) * m.b.bias[0],
        lambda m, x: m.a(x) if isinstance(x, torch.Tensor) else x,
        lambda m, x: m.a(x) if torch.is_tensor(x) else x,
        lambda m, x: m.a(x) if x.dtype is torch.float32 else x,
        lambda m, x: m.a(x) if x.grad is None else x,
        lambda m, x: m.a(x) if x.sum() > 0 else m.b(x),
        lambda m, x: m.a(input=x).relu(),
        lambda m, x: torch.relu(input=m.a(x)),
        lambda m, x: F.max_pool2d(m.b(m.a(x)), 2).view(2, -1),
        lambda m, x: torch.cat([m.a(x), m.b(x)], 1).view(-1),
        lambda m, x: m.b(x[:, :, :1, :1] * m.a(x)).view(-1),
        lambda m, x: F.interpolate(m.b(F.adaptive_avg_pool2d(m.a(x), 1)), 3).view(-1),
        lambda m, x: m.a(x).as_strided((5,), (3,)),
        lambda m, x: (
            m.b(m.a(x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)))
            .permute(0, 2, 3, 1)
            .view(-1)
        ),
    ],
)
def test_these_keep_their_meaning(forward):
    checked(model_of(forward))


def test_side_effects_happen_on_every_call():
    def forward(m, x):
        m.seen.append(m.a(x))
        return m.seen[-1].relu()

    assert len(checked(model_of(forward, seen=[])).seen) == 2


def test_a_child_may_return_none():
    def forward(m, x):
        extra = m.child(x)
        return m.a(x) if extra is None else m.b(x)

    checked(model_of(forward, child=model_of(lambda m, x: x if x.sum() > 1e9 else None)))


def test_what_a_child_leaves_on_itself_is_read_afresh():
    def remember(m, x):
        m.total = float(x.sum())
        return x

    child = model_of(remember, total=0.0)
    checked(model_of(lambda m, x: m.a(m.child(x)) * m.child.total, child=child))


def test_a_child_may_add_to_its_parents_list():
    def child(m, maps):
        maps.append(m.a(maps[0]) if maps[0].sum() > 0 else m.b(maps[0]))

    def parent(m, x):
        maps = [x]
        m.child(maps)
        return torch.cat(maps)

    checked(model_of(parent, child=model_of(child)))


def test_other_arguments_than_tensors_take_the_original_path():
    model = model_of(lambda m, x, skip=None: m.a(x) if skip is None else m.a(x) + skip)
    fast = checked(model, image(), image())
    assert_same(model, fast, image(), None)
    assert_same(model, fast, image(), skip=image())


def test_the_children_of_an_untraceable_parent_are_fused():
    model = model_of(lambda m, x: m.a(m.child(x)) if x.sum() < 1e9 else x, child=block())
    assert left_to_pytorch(checked(model), image()) == set()


def test_fusing_goes_on_round_an_untraceable_child():
    child = model_of(lambda m, x: m.a(x).view(-1).view(x.shape) if x.sum() < 1e9 else x)
    model = model_of(lambda m, x: m.bn(m.b(m.child(m.a(x).relu()))), child=child)
    assert left_to_pytorch(checked(model), image()) == set()


def test_statistics_changed_after_the_convolution_count():
    def forward(self, x):
        y = self.a(x)
        self.bn.running_mean.add_(1)
        return self.bn(y)

    checked(model_of(forward))


def test_a_child_that_counts_its_calls_leaves_its_parent_fused():
    def count(m, x):
        m.calls += 1
        return x

    fast = accelerate(model_of(lambda m, x: m.a(m.child(x)).relu(), child=model_of(count, calls=0)))
    with torch.no_grad():
        for _ in range(3):
            fast(image())
    assert not any(left_to_pytorch(fast, image()) for _ in range(6))
    assert fast.child.calls == 15
