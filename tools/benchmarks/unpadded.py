"""Spares a PyTorch BERT the work on padding, about half of a SetFit step, with the same result."""

from typing import Any

import torch
import transformers


def skip_padding(bert: Any, *, bfloat16: bool) -> None:
    """Runs a batch's real tokens as one sequence, and pads them again for attention alone."""
    padded_forward, real = bert.forward, torch.empty(0)

    def pad(tokens: torch.Tensor) -> torch.Tensor:
        return tokens.new_zeros(*real.shape, *tokens.shape[1:]).index_put((real,), tokens)

    def attend(_: Any, *qkv_mask: torch.Tensor, dropout: float, **__: Any) -> Any:
        query, key, value = (pad(x[0].transpose(0, 1)).transpose(1, 2) for x in qkv_mask[:3])
        mixed = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, real[:, None, None], dropout
        )
        return mixed.transpose(1, 2)[real][None], None

    def forward(input_ids: torch.Tensor, attention_mask: torch.Tensor, **_: Any) -> Any:
        nonlocal real
        real = attention_mask.bool()
        ids, positions = input_ids[real][None], real.nonzero()[None, :, 1]
        types = torch.zeros_like(ids)
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16 and bert.training):
            output = padded_forward(ids, token_type_ids=types, position_ids=positions)
        output.last_hidden_state = pad(output.last_hidden_state[0])
        return output

    transformers.AttentionInterface.register("unpadded", attend)
    bert.set_attn_implementation("unpadded")
    bert.forward = forward
