"""The algorithms of fused language-model kernels, for the right ones and the wrong ones."""

import torch
import torch.nn.functional as F

import opfuzz

DTYPES = ["float32", "float16", "bfloat16"]


def inference(op, **keywords):
    return opfuzz.kernel(op, dtypes=DTYPES, **keywords)


def training(op, **keywords):
    return inference(op, differentiable=True, **keywords)


def dot(a, b, dtype):
    """As a tensor core multiplies: operands in `dtype`, and the sum in float32."""
    return a.to(dtype).float() @ b.to(dtype).float()


def halves(x):
    return x[..., : x.shape[-1] // 2].float(), x[..., x.shape[-1] // 2 :].float()


def by_expert(x, ids, experts):
    """Tokens sorted into one padded block for each expert, and each id's place in its block."""
    flat = ids.flatten().long()
    counts = F.one_hot(flat, experts).cumsum(0)
    places = counts.gather(1, flat[:, None]).view(ids.shape) - 1
    blocks = x.new_zeros(experts, len(x), x.shape[1])
    return blocks.index_put((ids.long(), places), x[:, None].expand(-1, ids.shape[1], -1)), places


def expert_outputs(x, w_in, w_out, ids):
    blocks, places = by_expert(x.float(), ids, len(w_in))
    gate, up = dot(blocks, w_in.mT, x.dtype).to(x.dtype).float().chunk(2, -1)
    return dot(F.silu(gate) * up, w_out.mT, x.dtype)[ids.long(), places]


def token_losses(x, weight, target, ignore_index, block=8192):
    """The logits exist only a block of the vocabulary at a time."""
    counted = target != ignore_index
    wide, totals, picked = x.float(), [], 0
    for index, part in enumerate(weight.split(block)):
        logits = (wide @ part.float().T).to(x.dtype).float()
        tokens = torch.arange(len(part), device=x.device) + index * block
        picked = picked + torch.where(tokens == target[:, None], logits, 0).sum(-1)
        totals.append(logits.logsumexp(-1))
    return torch.where(counted, torch.stack(totals).logsumexp(0) - picked, 0), counted


def reduced(losses, reduction, count):
    return losses if reduction == "none" else losses.sum() / (1 if reduction == "sum" else count)


def kl_count(p, reduction):
    return len(p) if reduction == "batchmean" else p.numel()


def renormalised(probs, kept):
    values = torch.where(kept, probs.float(), 0)
    return (values / values.sum(-1, keepdim=True)).to(probs.dtype)


def convolved(line, weight, bias, activation):
    """`line` starts with the state."""
    wide, taps = line.float(), weight.float()
    out = 0 if bias is None else bias.float()[:, None]
    length = line.shape[-1] - taps.shape[1] + 1
    for tap in range(taps.shape[1]):
        out = out + wide[..., tap : tap + length] * taps[:, tap, None]
    return (F.silu(out) if activation else out).to(line.dtype)


def with_state(x, weight, state):
    return F.pad(x, (weight.shape[1] - 1, 0)) if state is None else torch.cat([state, x], -1)


def step_sizes(delta, delta_bias, delta_softplus):
    step = delta.float() if delta_bias is None else delta + delta_bias[:, None]
    return F.softplus(step) if delta_softplus else step


def scanned(u, step, A, B, C, D, z, state, chunk=512):
    """A parallel scan within each chunk, and a float32 state from one to the next."""
    signal, outputs = u.float(), []
    state = signal.new_zeros(len(u), *A.shape) if state is None else state
    tensors = step[:, :, None], signal[:, :, None], B.float()[:, None], C.float()[:, None]
    for dt, x, writes, reads in zip(*(t.split(chunk, -1) for t in tensors), strict=True):
        decay, states, span = (dt * (A[..., None] * 1.4426950408889634)).exp2(), dt * x * writes, 1
        while span < x.shape[-1]:
            states = states + decay * F.pad(states[..., :-span], (span, 0))
            decay, span = decay * F.pad(decay[..., :-span], (span, 0), value=1.0), 2 * span
        states = states + decay * state[..., None]
        outputs.append((states * reads).sum(2))
        state = states[..., -1]
    out = torch.cat(outputs, -1)
    out = out if D is None else out + signal * D[:, None]
    return (out if z is None else out * F.silu(z.float())).to(u.dtype), state.clone()


def decays_between(logs):
    return (logs - logs.mT).tril().exp().tril()


def delta_chunks(q, k, v, g, beta, state, scale, chunk=64, between=decays_between, score_mask=None):
    """The WY form, with every operand of a product in the tensors' dtype, and the scale last."""
    dtype, group, outputs = q.dtype, v.shape[2] // q.shape[2], []
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    q, k = (x.float().repeat_interleave(group, 2) for x in (q, k))
    tensors = [x.float().transpose(1, 2) for x in (q, k, v, g[..., None], beta[..., None])]
    if state is None:
        state = q.new_zeros(len(v), v.shape[2], q.shape[3], v.shape[3])
    for q, k, v, g, beta in zip(*(x.split(chunk, 2) for x in tensors), strict=True):
        logs, identity = g.cumsum(2), torch.eye(g.shape[2], device=g.device)
        decays = between(logs)
        overlaps = (dot(k * beta, k.mT, dtype) * decays).tril(-1)
        inverse = torch.linalg.solve_triangular(overlaps, identity, upper=False, unitriangular=True)
        erased = dot(inverse, k * beta * logs.exp(), dtype)
        written = dot(inverse, v * beta, dtype).to(dtype) - dot(erased, state, dtype)
        scores = score_mask(q @ k.mT) if score_mask else q @ k.mT * decays
        outputs.append((dot(q, state, dtype) * logs.exp() + dot(scores, written, dtype)) * scale)
        last = logs[:, :, -1:]
        state = state * last.exp() + dot(k.mT, written * (last - logs).exp(), dtype)
    return torch.cat(outputs, 2).transpose(1, 2).to(dtype), state
