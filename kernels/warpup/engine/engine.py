"""`warpup.Engine`: schedule a batch, run the model, choose tokens, and repeat."""

import numbers
import os
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from warpup.engine.beams import Beams
from warpup.engine.forks import ParallelSampling
from warpup.engine.generation import Generation, Result
from warpup.engine.lookahead import schedule_ahead
from warpup.engine.prompts import Prompt, token_ids
from warpup.engine.runner import Runner
from warpup.engine.sampling import Options, sample
from warpup.engine.sizing import check_settings, default_dtype, pool_size
from warpup.models import loading as checkpoints
from warpup.models.decoder import Model
from warpup.runtime.devices import default_device
from warpup.runtime.toolchain import require_compilers
from warpup.serving.memory import PagedMemory
from warpup.serving.requests import Batch, Request, Sequence
from warpup.serving.scheduler import Policy, Scheduler

Searches = list[tuple[int, Sequence, ParallelSampling | Beams]]  # by row of the logits


class Engine:
    """Serves many requests at once from one model. Make one with `from_pretrained`."""

    def __init__(
        self,
        model: Model,
        tokenizer: Any = None,
        stops: frozenset[int] = frozenset(),
        *,
        num_blocks: int | None = None,
        block_size: int = 16,
        token_budget: int = 2048,
        prefix_cache: bool = True,
        swap_blocks: int = 0,
    ) -> None:
        self.model, self.tokenizer, self.stops = model, tokenizer, stops
        policy = Policy(token_budget=token_budget)
        num_blocks = pool_size(model, num_blocks, block_size, policy.max_sequences)
        self.runner = Runner(model, num_blocks, block_size, swap_blocks, policy.max_sequences)
        self.memory = PagedMemory(
            num_blocks, block_size, prefix_cache=prefix_cache, swap_blocks=swap_blocks
        )
        self.scheduler = Scheduler(self.memory, policy)
        self.batch = Batch()  # that of the latest step
        self._ahead: Batch | None = None
        self._generations: dict[Request, Generation] = {}

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | os.PathLike[str],
        *,
        num_blocks: int | None = None,
        block_size: int = 16,
        token_budget: int = 2048,
        prefix_cache: bool = True,
        swap_blocks: int = 0,
        dtype: torch.dtype | None = None,
    ) -> "Engine":
        """Load a GPT-2, Llama or Qwen3 checkpoint, on the GPU or else for the simulator.

        The KV cache has `num_blocks` blocks of `block_size` tokens. A step computes up to
        `token_budget` tokens. A preempted request is recomputed later, unless it fits in
        `swap_blocks` more blocks in the host's memory. `dtype` defaults to the checkpoint's own on
        a GPU, and to float32 on the simulator.
        """
        check_settings(num_blocks, block_size, token_budget, swap_blocks, dtype)
        require_compilers()
        device = default_device()
        source, tokenizer = checkpoints.load(os.fspath(name_or_folder), dtype or "auto")
        return cls(
            checkpoints.convert(source, dtype or default_dtype(source.dtype, device), device),
            tokenizer,
            checkpoints.stop_tokens(source),
            num_blocks=num_blocks,
            block_size=block_size,
            token_budget=token_budget,
            prefix_cache=prefix_cache,
            swap_blocks=swap_blocks,
        )

    @property
    def busy(self) -> bool:
        return self.scheduler.busy

    def submit(self, prompt: Prompt, **options: Any) -> Generation:
        """Queue a text or a list of token ids. The options are those of `generate`."""
        chosen = Options(**options)
        tokens = token_ids(prompt, chosen.max_new_tokens, self.model.shape, self.tokenizer)
        generation = Generation(tokens, chosen, self.stops, self.tokenizer)
        self.scheduler.add(generation._request)
        self._generations[generation._request] = generation
        self._ahead = None
        return generation

    def abort(self, generation: Generation) -> None:
        """Stop a request and free its blocks. It keeps the tokens that it has."""
        if self._generations.pop(generation._request, None):
            self.scheduler.abort(generation._request)
            self._ahead = None

    def step(self) -> list[Generation]:
        """Run one batch. Returns the generations that it gave a token."""
        scheduler, ahead, self._ahead = self.scheduler, self._ahead, None
        try:
            self.batch = batch = ahead or scheduler.schedule()
            logits = self.runner.run(batch)
            likeliest = logits.argmax(1)

            # The GPU is busy, so this part costs no time.
            ready = scheduler.advance(batch)
            advanced = {s.request: self._generations[s.request] for s in ready}
            searches = [
                (row, sequence, advanced[sequence.request]._search)
                for row, (sequence, _, end) in enumerate(batch.chunks)
                if end == len(sequence.tokens)
            ]
            if ahead := schedule_ahead(scheduler, self.memory):
                self.runner.prepare(ahead)

            self._choose_tokens(searches, logits, likeliest)
        except BaseException:  # such as Ctrl-C, which must not leave half-written blocks in use
            scheduler.rewind()
            raise
        if ahead and len(ahead.chunks) == len(scheduler.running):  # none has ended early
            self._ahead = ahead
        for request in [request for request in advanced if not request.sequences]:
            del self._generations[request]
        return list(advanced.values())

    def _choose_tokens(self, searches: Searches, logits: Tensor, likeliest: Tensor) -> None:
        scheduler, drawn = self.scheduler, _draw(logits, searches)
        greedy = likeliest.tolist()  # here Python waits for the GPU
        for row, sequence, search in searches:
            if isinstance(search, Beams):
                search.extend(scheduler, sequence, logits[row])
            elif row in drawn or search.options.n > 1:
                search.extend(scheduler, sequence, drawn.get(row) or [greedy[row]])
            else:
                search.append(scheduler, sequence, greedy[row])

    def generate(self, prompts: Prompt | Iterable[Prompt], **options: Any) -> list[Result]:
        """`n` results for each prompt, in order. If one prompt is refused, none is run.

        `max_new_tokens` is required. `temperature` (0, which is greedy), `top_k`, `top_p` and
        `seed` set the sampling. `n` samples share their prompt's blocks. `beams` above 1 runs a
        beam search and returns its best `n`. With `ignore_eos`, end-of-text does not stop it.
        """
        listed: list[Any] = [prompts] if isinstance(prompts, str) else list(prompts)
        if listed and isinstance(listed[0], numbers.Integral):
            listed = [listed]
        generations = []
        try:
            for prompt in listed:
                generations.append(self.submit(prompt, **options))
            for generation in generations:
                while not generation.done:
                    self.step()
        finally:
            for generation in generations:
                self.abort(generation)
        return [result for generation in generations for result in generation.results]

    def stream(self, prompt: Prompt, **options: Any) -> Iterator[str]:
        """The text of one sample, piece by piece. Closing the iterator aborts the request."""
        if options.get("n", 1) != 1 or options.get("beams", 1) != 1 or self.tokenizer is None:
            raise ValueError("stream needs n = 1, beams = 1 and a tokenizer. Use submit and step.")
        return self._pieces(self.submit(prompt, **options))

    def _pieces(self, generation: Generation) -> Iterator[str]:
        sent, done = 0, False
        try:
            while not done:
                if not generation.done:
                    self.step()
                done, text = generation.done, generation.results[0].text
                if not done:
                    text = text.rstrip("\ufffd")  # a character whose other bytes are yet to come
                if len(text) > sent:
                    yield text[sent:]
                    sent = len(text)
        finally:
            self.abort(generation)


def _draw(logits: Tensor, searches: Searches) -> dict[int, list[int]]:
    """By row, the tokens of every sequence that has a temperature, sampled in one batch."""
    draws = [
        (row, search.options, uniform)
        for row, sequence, search in searches
        if search.options.temperature and isinstance(search, ParallelSampling)
        for uniform in search.uniforms(sequence)
    ]
    drawn: dict[int, list[int]] = {}
    if draws:
        rows, options, uniforms = map(list, zip(*draws, strict=True))
        for row, token in zip(rows, sample(logits[rows], options, uniforms).tolist(), strict=True):
            drawn.setdefault(row, []).append(token)
    return drawn
