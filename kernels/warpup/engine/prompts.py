"""Turns what a caller passes as a prompt into token ids, or says why it cannot be served."""

import numbers
from collections.abc import Sequence
from typing import Any

from warpup.models.decoder import Shape

Prompt = str | Sequence[int]
LONGEST_TOKEN = 256  # characters: a text beyond this many a position is refused without reading it


def token_ids(prompt: Prompt, max_new_tokens: int, shape: Shape, tokenizer: Any) -> list[int]:
    if hasattr(prompt, "tolist"):  # a tensor or an array
        prompt = prompt.tolist()
    if not isinstance(prompt, Sequence) or isinstance(prompt, bytes):
        raise TypeError(f"A prompt is a text or a list of token ids; got {type(prompt).__name__}.")
    if isinstance(prompt, str) and prompt:
        if tokenizer is None:
            raise ValueError("This model came with no tokenizer. Pass a list of token ids.")
        if len(prompt) > LONGEST_TOKEN * shape.max_length:
            raise ValueError(
                f"The prompt is too long: {len(prompt):,} characters, and the model takes "
                f"{shape.max_length:,} tokens."
            )
        prompt = tokenizer(prompt, verbose=False).input_ids
    if len(prompt) == 0:
        raise ValueError("The prompt is empty. It needs at least one token.")
    if len(prompt) + max_new_tokens > shape.max_length:
        raise ValueError(
            f"The request is too long: {len(prompt):,} prompt tokens and max_new_tokens = "
            f"{max_new_tokens:,}, and the model takes {shape.max_length:,} in all."
        )
    tokens: list[Any] = list(prompt)
    for index, token in enumerate(tokens):
        if type(token) is not int and not isinstance(token, numbers.Integral):  # the first is quick
            raise TypeError(f"Token {index} of the prompt must be an integer; got {token!r}.")
    if not 0 <= min(tokens) <= max(tokens) < shape.vocab_size:
        index = next(i for i, token in enumerate(tokens) if not 0 <= token < shape.vocab_size)
        raise ValueError(
            f"Token {index} of the prompt is out of range: its id is {tokens[index]}, and the "
            f"vocabulary has ids 0 to {shape.vocab_size - 1}."
        )
    return list(map(int, tokens))
