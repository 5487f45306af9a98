"""What the caller of an engine holds: a request's progress, and its results."""

from dataclasses import dataclass
from typing import Any

from warpup.engine.beams import Beams
from warpup.engine.forks import ParallelSampling
from warpup.engine.sampling import Options
from warpup.engine.text import Text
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
        self._tokenizer, self._prompt = tokenizer, prompt
        self._texts: dict[int, Text] = {}  # by sample
        self.error: str | None = None  # why it failed, if it did

    @property
    def done(self) -> bool:
        """Whether it has finished, failed or been aborted."""
        return not self._request.sequences

    @property
    def results(self) -> list[Result]:
        """One for each sample, as far as it has come. Raises if the request failed."""
        if self.error:
            raise RuntimeError(self.error)
        cached, outputs = self._request.cached_tokens or 0, self._search.outputs()
        return [Result(tokens, self._text(i, tokens), cached) for i, tokens in enumerate(outputs)]

    def _text(self, sample: int, tokens: list[int]) -> str:
        if self._tokenizer is None:
            return ""
        text = self._texts.get(sample)
        if text is None or text.tokens != tokens[: len(text.tokens)]:  # beams change places
            text = self._texts[sample] = Text(self._tokenizer, self._prompt)
        for token in tokens[len(text.tokens) :]:
            text.append(token)
        return text.final if self.done else text.settled
