"""`warpup.Engine`: schedule a batch, run the model, choose tokens, and repeat."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from warpup.engine.beams import Beams
from warpup.engine.forks import ParallelSampling
from warpup.engine.generation import Generation, Result
from warpup.engine.lookahead import schedule_ahead
from warpup.engine.prompts import Prompt, split, token_ids
from warpup.engine.runner import Runner
from warpup.engine.sampling import Options, check_penalty, likeliest_tokens, penalised, sample
from warpup.engine.sizing import check_settings, default_dtype, pool_size
from warpup.models.checkpoint_files import load
from warpup.models.decoder import Model
from warpup.models.loading import convert
from warpup.models.settings import generation_defaults
from warpup.runtime.devices import default_device
from warpup.runtime.toolchain import require_compilers
from warpup.serving.memory import PagedMemory
from warpup.serving.requests import Batch, Request, Sequence
from warpup.serving.scheduler import Policy, Scheduler

Searches = list[tuple[int, Sequence, ParallelSampling | Beams]]  # by row of the logits
Method = TypeVar("Method", bound=Callable[..., Any])


def _one_thread(method: Method) -> Method:
    @wraps(method)
    def guarded(engine: "Engine", *args: Any, **kwargs: Any) -> Any:
        if not engine._lock.acquire(blocking=False):
            raise RuntimeError(
                "An engine is for one thread at a time, and another is using this one. Have one "
                "thread call submit and step for all the requests."
            )
        try:
            return method(engine, *args, **kwargs)
        finally:
            engine._lock.release()

    return cast(Method, guarded)


class Engine:
    """Serves many requests at once from one model. Make one with `from_pretrained`."""

    def __init__(
        self,
        model: Model,
        tokenizer: Any = None,
        stops: frozenset[int] = frozenset(),
        repetition_penalty: float = 1.0,
        *,
        num_blocks: int | None = None,
        block_size: int = 16,
        token_budget: int = 2048,
        prefix_cache: bool = True,
        swap_blocks: int = 0,
    ) -> None:
        check_penalty(repetition_penalty)
        if tokenizer is not None and not hasattr(tokenizer, "backend_tokenizer"):
            raise ValueError(
                "The engine needs a tokenizer that is built on the `tokenizers` library; "
                f"{type(tokenizer).__name__} is not."
            )
        self.model, self.tokenizer, self.stops = model, tokenizer, stops
        self.repetition_penalty = repetition_penalty  # for requests that name none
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
        self._lock = threading.RLock()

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
        """Load a GPT-2, Llama, Mistral, Qwen2 or Qwen3 checkpoint, for the GPU or the simulator.

        The KV cache has `num_blocks` blocks of `block_size` tokens. A step computes up to
        `token_budget` tokens. A preempted request is recomputed later, unless it fits in
        `swap_blocks` more blocks in the host's memory. `dtype` defaults to the checkpoint's own on
        a GPU, and to float32 on the simulator.
        """
        check_settings(num_blocks, block_size, token_budget, swap_blocks, dtype)
        require_compilers()
        device = default_device()
        source, tokenizer = load(os.fspath(name_or_folder), dtype or "auto")
        stops, penalty = generation_defaults(source.generation_config)
        return cls(
            convert(source, dtype or default_dtype(source.dtype, device), device),
            tokenizer,
            stops,
            penalty,
            num_blocks=num_blocks,
            block_size=block_size,
            token_budget=token_budget,
            prefix_cache=prefix_cache,
            swap_blocks=swap_blocks,
        )

    @property
    def busy(self) -> bool:
        return self.scheduler.busy

    @_one_thread
    def submit(self, prompt: Prompt, **options: Any) -> Generation:
        """Queue one prompt. Its forms and the options are those of `generate`."""
        chosen = Options(**options)
        if chosen.repetition_penalty is None:
            chosen = replace(chosen, repetition_penalty=self.repetition_penalty)
        tokens = token_ids(prompt, chosen.max_new_tokens, self.model, self.tokenizer)
        generation = Generation(tokens, chosen, self.stops, self.tokenizer)
        self.scheduler.add(generation._request)
        self._generations[generation._request] = generation
        self._ahead = None
        return generation

    @_one_thread
    def abort(self, generation: Generation) -> None:
        """Stop a request and free its blocks. It keeps the tokens that it has."""
        if self._generations.pop(generation._request, None):
            self.scheduler.abort(generation._request)
            self._ahead = None

    @_one_thread
    def step(self) -> list[Generation]:
        """Run one batch. Returns the generations that it gave a token, and any that failed."""
        scheduler, ahead, self._ahead = self.scheduler, self._ahead, None
        try:
            self.batch = batch = ahead or scheduler.schedule()
            logits = self.runner.run(batch)
            likeliest = likeliest_tokens(logits)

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

            failed = self._choose_tokens(searches, logits, likeliest)
        except BaseException:  # such as Ctrl-C, which must not leave half-written blocks in use
            self._start_over()
            raise
        if failed:
            advanced |= {request: self._fail(request) for request in failed}
            self._start_over()
        elif ahead and len(ahead.chunks) == len(scheduler.running):  # none has ended early
            self._ahead = ahead
        for request in [request for request in advanced if not request.sequences]:
            del self._generations[request]
        return list(advanced.values())

    def _choose_tokens(self, searches: Searches, logits: Tensor, likeliest: Tensor) -> set[Request]:
        """Returns the requests whose logits are not finite, which get no token."""
        scheduler, drawn = self.scheduler, _draw(logits, searches)
        greedy = likeliest.tolist()  # here Python waits for the GPU
        failed: set[Request] = set()
        if -1 in greedy:
            chunks = zip(self.batch.chunks, greedy, strict=True)
            failed = {sequence.request for (sequence, _, _), token in chunks if token == -1}
            searches = [search for search in searches if search[1].request not in failed]
        for row, sequence, search in searches:
            if isinstance(search, Beams):
                search.extend(scheduler, sequence, logits[row])
            elif row in drawn or search.options.n > 1:
                search.extend(scheduler, sequence, drawn.get(row) or [greedy[row]])
            else:
                search.append(scheduler, sequence, greedy[row])
        return failed

    def _fail(self, request: Request) -> Generation:
        generation, dtype = self._generations[request], self.model.embedding.dtype
        advice = "Its weights may hold NaN or infinity."
        if dtype == torch.float16:
            advice = "It may overflow float16: load it with dtype=torch.bfloat16 or torch.float32."
        generation.error = f"The model's logits are not finite, in {dtype}. {advice}"
        self.scheduler.abort(request)
        return generation

    def _start_over(self) -> None:
        """Trust no block. A prompt's enter the prefix cache before its logits are seen, and another
        request in that step may already have traded its own for them."""
        self.scheduler.rewind()
        self.memory.cache.evict(self.memory.pool.size)

    @_one_thread
    def generate(self, prompts: Prompt | Iterable[Prompt], **options: Any) -> list[Result]:
        """`n` results for each prompt, in order. If one prompt is refused, none is run.

        A prompt is a text, token ids, or what a tokenizer or its `apply_chat_template` returns.
        `max_new_tokens` is required. `temperature` (0, which is greedy), `top_k`, `top_p` and
        `seed` set the sampling. `n` samples share their prompt's blocks. `beams` above 1 runs a
        beam search and returns its best `n`. With `ignore_eos`, end-of-text does not stop it.
        `repetition_penalty` defaults to the checkpoint's own.
        """
        generations: list[Generation] = []
        results: list[Result] = []
        try:
            for prompt in split(prompts, self.tokenizer):
                generations.append(self.submit(prompt, **options))
            for generation in generations:
                while not generation.done:
                    self.step()
                results += generation.results
        finally:
            for generation in generations:
                self.abort(generation)
        return results

    def stream(self, prompt: Prompt, **options: Any) -> Iterator[str]:
        """The text of one sample, piece by piece. Closing the iterator aborts the request."""
        if options.get("n", 1) != 1 or options.get("beams", 1) != 1 or self.tokenizer is None:
            raise ValueError("stream needs n = 1, beams = 1 and a tokenizer. Use submit and step.")
        pieces = self._pieces(self.submit(prompt, **options))
        next(pieces)  # a generator that has not started would skip its `finally` when closed
        return pieces

    def _pieces(self, generation: Generation) -> Iterator[str]:
        sent, done = 0, False
        try:
            yield ""
            while not done:
                if not generation.done:
                    self.step()
                done, text = generation.done, generation.results[0].text
                if len(text) > sent:
                    yield text[sent:]
                    sent = len(text)
        finally:
            self.abort(generation)


def _draw(logits: Tensor, searches: Searches) -> dict[int, list[int]]:
    """By row, the tokens of every sequence that has a temperature or a penalty, all at once."""
    draws = [
        (row, search.options, sequence.tokens, uniform)
        for row, sequence, search in searches
        if (search.options.temperature or search.options.repetition_penalty != 1)
        and isinstance(search, ParallelSampling)
        for uniform in (search.uniforms(sequence) if search.options.temperature else [0.0])
    ]
    drawn: dict[int, list[int]] = {}
    if draws:
        rows, options, texts, uniforms = map(list, zip(*draws, strict=True))
        scores = penalised(logits[rows], options, texts)
        sampling = any(o.temperature for o in options)  # if none is, we save the sort
        tokens = sample(scores, options, uniforms) if sampling else scores.argmax(1)
        for row, token in zip(rows, tokens.tolist(), strict=True):
            drawn.setdefault(row, []).append(token)
    return drawn
