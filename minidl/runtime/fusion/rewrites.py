"""The rewrites. Each is given one kernel, looks at its neighbours, and asks the graph to replace those that match.

kernels/fused.py says what each fused kernel stands for. The graph refuses a replacement that is not safe.
"""

from collections import defaultdict
from typing import Any

from minidl import kernels
from minidl.kernels import fused
from minidl.runtime.dtypes import FLOAT32, FLOATS, HALVES
from minidl.runtime.fusion.graph import ADD, CONVERT, Graph, Node
from minidl.runtime.steps import Ref
from minidl.runtime.strides import Window, copy_plan, whole

SMALL_WEIGHT = 1 << 21  # elements. Rounding a larger one takes longer than launching a kernel for it
WIDEST_NORM = 8192  # the fused norms keep a row in registers


def terms_of(graph: Graph, total: Ref) -> tuple[Node, Ref, Ref] | None:
    """The addition that computes an array, and its terms in that array's shape, if the first has its dtype too."""
    if add := graph.source(total, *ADD):
        x, y = sorted((term.reshape(*total.shape) for term in add.args[2:]), key=lambda x: x.dtype != total.dtype)
        if x.dtype == total.dtype and y.dtype in FLOATS:
            return add, x, y
    return None


def mixture_in(graph: Graph, y: Ref, reader: Node) -> Node | None:
    """The `combine` that computes y, if it does so for this reader alone."""
    mix = graph.source(y, kernels.combine)
    fits = mix and mix.args[0] == y and mix.args[1].dtype == y.dtype and graph.is_private(y, reader)
    return mix if fits else None


def residual_with_norm(graph: Graph, norm: Node) -> None:
    """x = x + y, then rms_norm(x)."""
    out, total, weight, eps = norm.args
    if weight.size <= WIDEST_NORM and (terms := terms_of(graph, total)):
        add, x, y = terms
        graph.replace([add, norm], fused.add_and_norm, total, out, x, y, None, None, weight, eps)


def experts_with_residual(graph: Graph, node: Node) -> None:
    """The same, where y is a mixture of the experts' rows."""
    total, out, x, y, _, _, weight, eps = node.args
    if x.slot != y.slot and (mix := mixture_in(graph, y, node)):
        graph.replace([mix, node], fused.add_and_norm, total, out, x, *mix.args[1:], weight, eps)


def residual_with_norm_backward(graph: Graph, norm: Node) -> None:
    """The norm's gradient is added to the residual stream's, and then rounded for the next matmul.

    Before that, if the norm fed both a router and the experts, their two gradients are added up.
    """
    dx, dweight, dy, x, weight, eps = norm.args
    nodes: list[Node | None] = [norm]
    more = slots = residual = None
    if (terms := terms_of(graph, dy)) and graph.is_private(dy, norm):
        add, dy, more = terms
        if more.dtype == dy.dtype and mixture_in(graph, dy, add):
            dy, more = more, dy
        mix = mixture_in(graph, more, add) if more.slot != dy.slot else None
        nodes.append(add)
        if mix and mix.args[2] is None:
            _, more, _, slots = mix.args
            nodes.append(mix)
    totals = [dx]
    for add in graph.readers_of(dx, *ADD):
        total, _, *operands = add.args
        others = [term for term in operands if term.slot != dx.slot]
        if graph.is_private(dx, add) and len(others) == 1 and total.dtype == others[0].dtype == dx.dtype:
            totals, residual = [total.reshape(*dx.shape)], others[0].reshape(*dx.shape)
            nodes.append(add)
    for convert in graph.readers_of(totals[0], *CONVERT)[:1]:
        if convert.args[0].dtype in HALVES and graph.is_value(convert.args[0]):
            totals.append(convert.args[0].reshape(*dx.shape))
            nodes.append(convert)
    if len(nodes) > 1 and dx.dtype == x.dtype and graph.is_value(totals[0]) and weight.size <= WIDEST_NORM:
        graph.replace(nodes, fused.norm_backward_and_add, totals, dweight, dy, more, slots, residual, x, weight, eps)


def window_of_heads(every: Ref, first: int, shape: tuple[int, ...]) -> Window:
    """Where the heads (B, T, H, D) lie among every head of those tokens, (B * T, more heads, D)."""
    return Window((every.shape[0], *shape[2:]), first * shape[3], whole(every.shape).strides)


def heads_in(graph: Graph, x: Ref, shape: tuple[int, ...]) -> tuple[Ref, int]:
    """If x (B, T, H, D) was split from a larger array, return that and its first head there. If not, x and 0."""
    tokens, size = shape[0] * shape[1], shape[3]
    if (copy := graph.source(x, kernels.copy_strided)) and graph.is_value(source := copy.args[1]):
        every, first = source.reshape(tokens, source.size // (tokens * size), size), copy.args[5] // size
        part = window_of_heads(every, first, shape)
        fits = every.size == source.size and first + shape[2] <= every.shape[1]
        if fits and copy.args[2:] == copy_plan(whole(part.shape), part):
            return every, first
    return x.reshape(tokens, *shape[2:]), 0


def are_whole_heads(turned: Ref, *rows: Ref) -> bool:
    size = turned.shape[3]
    return size % 16 == 0 and size <= WIDEST_NORM and all(x.shape[1] == size and x.dtype == turned.dtype for x in rows)


def heads(graph: Graph, rope: Node) -> None:
    """Queries or keys are split from the projection's result, normalised, and turned."""
    out, normed, cos, sin, past, backwards = rope.args
    if not backwards and (norm := graph.source(normed, kernels.rms_norm)) and are_whole_heads(out, *norm.args[:2]):
        _, x, weight, eps = norm.args
        graph.replace(
            [norm, rope], fused.norm_and_rope, out, *heads_in(graph, x, out.shape), weight, eps, cos, sin, past
        )


def heads_backward(graph: Graph, norm: Node) -> None:
    """Their gradient is turned back, passed through the norm, and put beside the others'."""
    dx, dweight, dnormed, x, weight, eps = norm.args
    rope = graph.source(dnormed, kernels.rope)
    if not rope or not rope.args[5] or not are_whole_heads(rope.args[1], dx, dnormed, x):
        return
    _, dy, *angles, _ = rope.args
    every, first = heads_in(graph, x, dy.shape)
    part = window_of_heads(every, first, dy.shape)
    for copy in graph.readers_of(dx, kernels.copy_strided):
        if copy.args[0].size == every.size and copy.args[2:] == copy_plan(part, whole(part.shape)):
            args = copy.args[0].reshape(*every.shape), dweight, dy, every, first, weight, eps, *angles
            if graph.replace([rope, norm, copy], fused.norm_and_rope_backward, *args):
                return
    shape = part.shape  # the heads were never split from others
    args = dx.reshape(*shape), dweight, dy, x.reshape(*shape), 0, weight, eps, *angles
    graph.replace([rope, norm], fused.norm_and_rope_backward, *args)


def swiglu_with_its_matmul(graph: Graph, swiglu: Node) -> None:
    gated, out = swiglu.args
    if (grouped := graph.source(out, kernels.grouped_matmul)) and grouped.args[0] == out and grouped.args[4]:
        graph.replace([grouped, swiglu], fused.linear_and_swiglu, gated, *grouped.args[:4])
    elif (plain := graph.source(out, kernels.matmul)) and plain.args[0] == out.reshape(1, *out.shape):
        _, rows, weight, *transposes = plain.args
        if transposes == [False, True]:
            graph.replace(
                [plain, swiglu], fused.linear_and_swiglu, gated, out, rows.reshape(*rows.shape[1:]), weight, None
            )


def loss_with_its_gradient(graph: Graph, backward: Node) -> None:
    """Each loss's share of the mean does not depend on the losses, so their gradient need not wait for them."""
    dlogits, dlosses, statistics, logits, targets, ignored = backward.args
    forward = graph.source(statistics, kernels.cross_entropy)
    if not forward or forward.args[2:] != (logits, targets, ignored) or dlogits.dtype != logits.dtype:
        return
    if not (graph.is_value(logits) and graph.is_private(logits, forward, backward)):
        return
    if graph.is_value(dlogits) and dlogits.slot not in graph.wanted:
        args = forward.args[0], logits, dlosses, targets, ignored
        if graph.replace([forward, backward], fused.cross_entropy_in_place, *args, moved=dlogits):
            graph.rename(dlogits.slot, logits.slot)


def clipping_with_adamw(graph: Graph, clip: Node) -> None:
    """AdamW is about to read every gradient anyway."""
    grads, factor = clip.args
    for adamw in sorted(graph.readers[grads[0].slot], key=lambda node: node.position) if grads else ():
        is_next = adamw.is_a(kernels.adamw) and adamw.position > clip.position
        if is_next and sorted(adamw.args[3]) == sorted(grads) and len(clip.writes) == len(grads):
            graph.replace([clip, adamw], fused.clip_and_adamw, *adamw.args, factor)
            return


def round_weights_together(graph: Graph) -> None:
    """Under autocast, every matmul begins by rounding its weight. The small ones are all done at the first."""
    groups: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.nodes():
        if node.is_a(*CONVERT) and graph.is_value(out := node.args[0]) and out.dtype in HALVES:
            weight = node.args[2]
            is_unchanged = all(writer.position > node.position for writer in graph.writers[weight.slot])
            if weight.slot in graph.lasting and is_unchanged and weight.dtype == FLOAT32 and out.size <= SMALL_WEIGHT:
                groups[out.dtype].append(node)
    for nodes in groups.values():
        if len(nodes) > 1:
            outs, weights = ([node.args[i].reshape(node.args[0].size) for node in nodes] for i in (0, 2))
            graph.hoist(nodes, fused.convert_all, outs, weights)
