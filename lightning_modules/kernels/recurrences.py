"""The gated and the attending recurrence over whole sequences, with hand-written backward passes.

Autograd would form every weight's gradient at every step. Here a step passes only the state's gradient
back, and each weight's gradient is one product after the loop. The tests hold these
against the plain steps in layers/gated.py and bahdanau.py.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_modules.kernels.products import add_product_, factor, outer_sum, product, rounding, tanh_

_aten = torch.ops.aten


class _Trace(NamedTuple):
    """What a gated unit computed at each step; the leading dimensions are [T, B] or [D, T, B]."""

    gates: Tensor  # z and r [..., 2H]
    candidates: Tensor  # g [..., H]
    before: Tensor  # the state that entered the step [..., H]

    def slopes(self, z_keeps: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The drive's local derivatives [..., 3H], the share of the state that is carried, and r."""
        update, reset = self.gates.chunk(2, -1)
        carried, taken = (update, 1 - update) if z_keeps else (1 - update, update)
        change = self.before - self.candidates if z_keeps else self.candidates - self.before
        slopes = self.gates.new_empty(*update.shape[:-1], 3 * update.shape[-1])
        of_update, of_reset, of_candidate = slopes.chunk(3, -1)
        _aten.sigmoid_backward(change, update, grad_input=of_update)
        _aten.sigmoid_backward(self.before, reset, grad_input=of_reset)
        _aten.tanh_backward(taken, self.candidates, grad_input=of_candidate)
        return slopes, carried, reset

    def recurrent_gradient(self, grad_drives: Tensor, rounded: bool) -> Tensor:
        if grad_drives.dim() == 4:
            directions = zip(grad_drives, *self, strict=True)
            return torch.stack(
                [_Trace(*rest).recurrent_gradient(grad, rounded) for grad, *rest in directions]
            )
        hidden = self.before.shape[-1]
        grads = grad_drives.flatten(0, 1).split([2 * hidden, hidden], -1)
        inputs = self.before, self.gates[..., hidden:] * self.before  # of the gates, and of the candidate
        pairs = zip(grads, inputs, strict=True)
        return torch.cat([outer_sum(grad.contiguous(), fed.flatten(0, 1), rounded) for grad, fed in pairs])


class _GatedRecurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, drives: Tensor, first: Tensor, recurrent: Tensor, z_keeps: bool, rounded: bool
    ) -> Tensor:
        directions, steps, batch, _ = drives.shape
        hidden = first.shape[-1]
        recurrent = factor(recurrent, batch, rounded)
        to_gates, to_candidate = (part.mT.contiguous() for part in recurrent.split([2 * hidden, hidden], 1))
        # Time leads in memory, so that each step works on one contiguous block.
        gates, candidates = (
            part.clone(memory_format=torch.contiguous_format)
            for part in drives.transpose(0, 1).split([2 * hidden, hidden], -1)
        )
        states = drives.new_empty(steps + 1, directions, batch, hidden)
        state = states[0].copy_(first)
        for gate, update, reset, candidate, after in zip(
            gates, *gates.chunk(2, -1), candidates, states[1:], strict=True
        ):
            add_product_(gate, state, to_gates).sigmoid_()
            tanh_(add_product_(candidate, reset * state, to_candidate))
            at_zero, at_one = (candidate, state) if z_keeps else (state, candidate)
            state = torch.lerp(at_zero, at_one, update, out=after)
        ctx.save_for_backward(gates, candidates, states, recurrent)
        ctx.z_keeps, ctx.rounded = z_keeps, rounded
        return states[1:].transpose(0, 1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        gates, candidates, states, recurrent = ctx.saved_tensors
        hidden = states.shape[-1]
        trace = _Trace(*(part.transpose(0, 1) for part in (gates, candidates, states[:-1])))
        grad_drives, carried, resets = trace.slopes(ctx.z_keeps)  # the slopes become gradients in place
        from_gates, from_candidate = (part.contiguous() for part in recurrent.split([2 * hidden, hidden], 1))
        grad = torch.zeros_like(states[0])
        per_step = (grad_states, carried, resets, grad_drives[..., : 2 * hidden], *grad_drives.chunk(3, -1))
        for grad_after, carry, reset, grad_gates, grad_update, grad_reset, grad_candidate in reversed(
            list(zip(*(part.unbind(1) for part in per_step), strict=True))
        ):
            grad += grad_after
            grad_update *= grad
            grad_after_reset = add_product_(torch.zeros_like(grad), grad_candidate.mul_(grad), from_candidate)
            grad_reset *= grad_after_reset
            add_product_(grad.mul_(carry).addcmul_(grad_after_reset, reset), grad_gates, from_gates)
        return grad_drives, grad, trace.recurrent_gradient(grad_drives, ctx.rounded), None, None


def _energies(keys: Tensor, queries: Tensor, out: Tensor) -> Tensor:
    """keys [B, S, A], queries [B, A] -> the attention's hidden layer [B, S, A]."""
    return torch.add(keys, queries[:, None], out=out).sigmoid_()


class _AttendingRecurrence(torch.autograd.Function):
    """The backward pass computes each step's energies again, which is no slower than fetching them.

    Kept, they would be T x B x S x A numbers: most of the memory, on long sentences.
    """

    @staticmethod
    def forward(
        ctx: Any,
        rounded: bool,
        drives: Tensor,  # [T, B, 3H]
        first: Tensor,  # [B, H]
        annotations: Tensor,  # [B, S, C]
        keys: Tensor,  # U_a h_j [B, S, A]
        bias: Tensor,  # [B, S]
        query: Tensor,  # W_a [A, H]
        score: Tensor,  # v [A]
        context_drive: Tensor,  # C_z, C_r, C [3H, C]
        recurrent: Tensor,  # U_z, U_r, U [3H, H]
    ) -> tuple[Tensor, Tensor]:
        steps, batch, _ = drives.shape
        hidden = first.shape[-1]
        sizes = [2 * hidden, hidden]
        # tanh(x) = 2 sigmoid(2x) - 1, which is quicker, and the softmax ignores the constant.
        keys, score = 2 * keys, 2 * score
        from_state = factor(torch.cat([recurrent[: 2 * hidden], 2 * query]), batch, rounded).T.contiguous()
        context_drive, recurrent = factor(context_drive, batch, rounded), factor(recurrent, batch, rounded)
        from_context, to_candidate = context_drive.T.contiguous(), recurrent[2 * hidden :].T.contiguous()
        gates, candidates = (
            part.clone(memory_format=torch.contiguous_format) for part in drives.split(sizes, -1)
        )
        states = drives.new_empty(steps + 1, batch, hidden)
        contexts = drives.new_empty(steps, batch, annotations.shape[-1])
        queries = drives.new_empty(steps, batch, len(score))
        energy, weights = keys.new_empty(keys.shape), []
        state = states[0].copy_(first)
        flat_bias = bias.flatten()
        for gate, update, reset, candidate, context, step_query, after in zip(
            gates, *gates.chunk(2, -1), candidates, contexts, queries, states[1:], strict=True
        ):
            of_state = product(state, from_state)  # [B, 2H + A]
            _energies(keys, step_query.copy_(of_state[:, 2 * hidden :]), out=energy)
            weight = torch.addmv(flat_bias, energy.flatten(0, 1), score).view(batch, 1, -1).softmax(-1)
            torch.bmm(weight, annotations, out=context.unsqueeze(1))
            to_gates, of_context = product(context, from_context).split(sizes, 1)
            gate.add_(to_gates).add_(of_state[:, : 2 * hidden]).sigmoid_()
            tanh_(add_product_(candidate.add_(of_context), reset * state, to_candidate))
            state = torch.lerp(state, candidate, update, out=after)
            weights.append(weight)
        ctx.save_for_backward(
            gates, candidates, states, contexts, annotations, query, score, context_drive, recurrent,
            torch.stack(weights), keys, queries,
        )  # fmt: skip
        ctx.rounded = rounded
        return states, contexts

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_states: Tensor, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        gates, candidates, states, contexts, annotations, query, score, *rest = ctx.saved_tensors
        context_drive, recurrent, weights, keys, queries = rest
        steps, batch, hidden = candidates.shape
        trace = _Trace(gates, candidates, states[:-1])
        grad_drives, carried, resets = trace.slopes(z_keeps=False)
        from_gates, from_candidate = recurrent.split([2 * hidden, hidden])
        grad_contexts = grad_outputs.clone(memory_format=torch.contiguous_format)
        # The gradients of queries and keys lack `scale` until the loop has ended.
        grad_queries = gates.new_empty(steps, batch, len(score))
        grad_keys, energy = keys.new_zeros(keys.shape), keys.new_empty(keys.shape)
        grad_score = torch.zeros_like(score)
        scale = 2 * score[:, None]  # `score` is 2v, and each energy's argument was doubled
        to_state = torch.cat([from_gates, (scale * query).to(recurrent.dtype)])
        across = annotations.mT
        grad = grad_states[-1].clone(memory_format=torch.contiguous_format)
        per_step = (
            grad_states[:-1], carried, resets, weights, queries, grad_contexts, grad_queries,
            grad_drives, grad_drives[..., : 2 * hidden], *grad_drives.chunk(3, -1),
        )  # fmt: skip
        for step in reversed(list(zip(*per_step, strict=True))):
            grad_before, carry, reset, weight, step_query, grad_context, grad_query = step[:7]
            grad_drive, grad_gates, grad_update, grad_reset, grad_candidate = step[7:]
            grad_update *= grad
            grad_after_reset = product(grad_candidate.mul_(grad), from_candidate)
            grad_reset *= grad_after_reset
            grad_weight = torch.bmm(
                add_product_(grad_context, grad_drive, context_drive).unsqueeze(1), across
            )
            grad_scores = torch._softmax_backward_data(grad_weight, weight, -1, weight.dtype)  # [B, 1, S]
            _energies(keys, step_query, out=energy)
            grad_score.addmv_(energy.flatten(0, 1).T, grad_scores.flatten())
            grad_energy = _aten.sigmoid_backward(grad_scores.view(batch, -1, 1), energy, grad_input=energy)
            grad_keys += grad_energy
            torch.sum(grad_energy, 1, out=grad_query)
            grad = torch.addcmul(grad_before, grad, carry).addcmul_(grad_after_reset, reset)
            add_product_(grad, torch.cat([grad_gates, grad_query], 1), to_state)
        return (
            None,
            grad_drives,
            grad,
            torch.bmm(weights[:, :, 0].permute(1, 2, 0).contiguous(), grad_contexts.transpose(0, 1)),
            grad_keys.mul_(scale.T),
            None,
            scale * outer_sum(grad_queries.flatten(0, 1), trace.before.flatten(0, 1), ctx.rounded),
            2 * grad_score,
            outer_sum(grad_drives.flatten(0, 1), contexts.flatten(0, 1), ctx.rounded),
            trace.recurrent_gradient(grad_drives, ctx.rounded),
        )


def gated_recurrence(drives: Tensor, first: Tensor, recurrent: Tensor, z_keeps: bool) -> Tensor:
    """D units side by side: drives [D, T, B, 3H], first [D, B, H], recurrent [D, 3H, H] -> [D, T, B, H]."""
    # Rounding compounds over the steps, so states keep the weights' precision under autocast.
    exact, rounded = recurrent.dtype, rounding(recurrent)
    with torch.autocast(drives.device.type, enabled=False):
        return _GatedRecurrence.apply(drives.to(exact), first.to(exact), recurrent, z_keeps, rounded)


def attending_recurrence(*inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The states s_0..s_T [T + 1, B, H] and contexts c_1..c_T [T, B, C]; inputs as `_AttendingRecurrence`."""
    exact, rounded = inputs[-1].dtype, rounding(inputs[-1])
    with torch.autocast(inputs[0].device.type, enabled=False):
        return _AttendingRecurrence.apply(rounded, *(tensor.to(exact) for tensor in inputs))
