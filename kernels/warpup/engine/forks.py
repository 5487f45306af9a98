"""Parallel sampling: the prompt is computed once, and then forks into `n` sequences."""

import random

from warpup.engine.sampling import Options
from warpup.serving.requests import Request, Sequence
from warpup.serving.scheduler import Scheduler


class ParallelSampling:
    def __init__(self, request: Request, options: Options, stops: frozenset[int]) -> None:
        self.options, self.stops = options, stops
        self.length = request.prompt_length + options.max_new_tokens
        self.sequences = request.sequences.copy()  # the finished ones too
        self.seed = random.SystemRandom().getrandbits(64) if options.seed is None else options.seed

    def uniforms(self, sequence: Sequence) -> list[float]:
        """A random number for each token that will be drawn from this sequence's logits. They
        depend on the seed, the sample and the position, and not on what else is in the batch."""
        first = self.sequences.index(sequence)
        samples = range(first, first + 1 + self.options.n - len(self.sequences))
        return [random.Random(f"{self.seed} {i} {len(sequence.tokens)}").random() for i in samples]

    def extend(self, scheduler: Scheduler, sequence: Sequence, tokens: list[int]) -> None:
        """`tokens` has one for each of `uniforms`; or, when greedy, one for all."""
        while (index := len(self.sequences)) < self.options.n:
            self.sequences.append(twin := scheduler.fork(sequence))
            self.append(scheduler, twin, tokens[index % len(tokens)])
        self.append(scheduler, sequence, tokens[0])

    def append(self, scheduler: Scheduler, sequence: Sequence, token: int) -> None:
        sequence.tokens.append(token)
        if token in self.stops or len(sequence.tokens) == self.length:
            scheduler.finish(sequence)

    def outputs(self) -> list[list[int]]:
        unforked = self.options.n - len(self.sequences)
        return [sequence.output for sequence in self.sequences] + [[] for _ in range(unforked)]
