"""What the caller of an engine holds: a request's progress, and its results."""

from dataclasses import dataclass
from typing import Any

from warpup.engine.beams import Beams
from warpup.engine.forks import ParallelSampling
from warpup.engine.sampling import Options
from warpup.serving.requests import Request


@dataclass(frozen=True)
class Result:
    token_ids: list[int]  # the new ones, with the end-of-text token if that ended them
    text: str  # what follows the prompt; empty for a model with no tokenizer
    cached_tokens: int  # of the prompt, found in the prefix cache


class Generation:
    def __init__(
        self, prompt: list[int], options: Options, stops: frozenset[int], tokenizer: Any
    ) -> None:
        self._request = Request(prompt, options.max_new_tokens, max(options.n, options.beams))
        kind = Beams if options.beams > 1 else ParallelSampling
        self._search = kind(self._request, options, frozenset() if options.ignore_eos else stops)
        self._tokenizer, self._context = tokenizer, prompt[-4:]

    @property
    def done(self) -> bool:
        """Whether it has finished or been aborted."""
        return not self._request.sequences

    @property
    def results(self) -> list[Result]:
        """One for each sample, as far as it has come."""
        cached = self._request.cached_tokens or 0
        return [Result(tokens, self._text(tokens), cached) for tokens in self._search.outputs()]

    def _text(self, tokens: list[int]) -> str:
        if self._tokenizer is None:
            return ""
        # Some tokenizers drop a text's first space, so decode after the end of the prompt.
        before, whole, alone = (
            str(self._tokenizer.decode(part, skip_special_tokens=True))
            for part in (self._context, self._context + tokens, tokens)
        )
        return whole.removeprefix(before) if whole.startswith(before) else alone
