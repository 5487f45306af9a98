"""Holds the KV cache, and turns the scheduler's batches into tensors and launches."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from warpup.engine.graphs import Graphs, bucket
from warpup.hardware.rounding import ceil_div, next_power_of_2
from warpup.models.decoder import Model, Step
from warpup.ops.layers import api as layers
from warpup.runtime.target import running_on
from warpup.serving.requests import Batch, Sequence

# The rows of `Runner.inputs`. The first three have a column a token, and the rest one a sequence.
TOKENS, POSITIONS, SLOTS, KV_LENS, Q_ENDS, LAST = range(6)


class Prepared(NamedTuple):
    """All that a batch's launch needs, but for its tokens."""

    batch: Batch
    chunks: list[tuple[Sequence, int, int]]  # in the order of their rows
    inputs: np.ndarray
    table: np.ndarray
    sizes: tuple[int, int, bool]  # padded tokens and sequences, and whether all are decodes


class Runner:
    """A graph replays fixed addresses, so every step's inputs are copied into the same tensors."""

    def __init__(
        self, model: Model, num_blocks: int, block_size: int, swap_blocks: int, max_sequences: int
    ) -> None:
        shape, like = model.shape, model.embedding
        self.model, self.block_size, self.device = model, block_size, like.device
        block = (block_size, shape.num_kv_heads, shape.head_dim)
        planes = (shape.num_layers, 2)
        rows = next_power_of_2(max_sequences)
        columns = next_power_of_2(max(num_blocks * block_size, rows, 16))
        width = min(ceil_div(shape.max_length, block_size), num_blocks)
        try:
            self.cache = like.new_empty((*planes, num_blocks, *block))
            self.host_cache = like.new_empty((*planes, swap_blocks, *block), device="cpu")
            self.inputs = like.new_zeros((6, columns), dtype=torch.int32)
        except RuntimeError as error:  # which is how the allocators refuse
            size = (num_blocks + swap_blocks) * block_size * model.kv_bytes_per_token
            raise ValueError(
                f"num_blocks = {num_blocks:,} and swap_blocks = {swap_blocks:,} need "
                f"{size / 1e9:,.1f} GB, which could not be allocated. Lower them."
            ) from error
        self.table = like.new_zeros((rows, ceil_div(width, 16) * 16), dtype=torch.int32)
        self.logits = like.new_empty((rows, shape.vocab_size))
        self.graphs = Graphs() if like.is_cuda else None
        self._table = np.zeros(self.table.shape, np.int32)  # the host's copy
        self._rows: list[list[int]] = [[] for _ in range(rows)]  # and the same again as lists
        self._prepared: Prepared | None = None

    def run(self, batch: Batch) -> Tensor:
        """The logits after each chunk, (chunks, vocabulary). The next run overwrites them."""
        with running_on(self.device):
            self._move_blocks(batch)
            if batch.chunks:
                prepared = self.prepare(batch)
                self._upload(prepared)
                if self.graphs is None:  # then a narrow table saves splitting a few keys
                    self.forward(self.table[:, : prepared.table.shape[1]], *prepared.sizes)
                else:
                    launch = partial(self.forward, self.table, *prepared.sizes)
                    self.graphs.run(prepared.sizes, launch)
        return self.logits[: len(batch.chunks)]

    def _move_blocks(self, batch: Batch) -> None:
        for pairs, source, target in (
            (batch.swap_out, self.cache, self.host_cache),
            (batch.swap_in, self.host_cache, self.cache),
        ):
            if pairs:
                origins, places = map(list, zip(*pairs, strict=True))
                target[:, :, places] = source[:, :, origins].to(target.device)
        if batch.copies:
            copies = torch.tensor(batch.copies, dtype=torch.int32, device=self.device)
            layers.copy_blocks(self.cache.flatten(0, 1), copies)

    def prepare(self, batch: Batch) -> Prepared:
        """The host's part of a step. It may be done early, while the GPU runs the step before."""
        if self._prepared and self._prepared.batch is batch:
            return self._prepared
        chunks, count, size = batch.chunks, len(batch.chunks), self.block_size
        decoding = batch.tokens == count
        rows = bucket(count) if decoding else next_power_of_2(count)
        columns = bucket(batch.tokens)

        # The longest sequences go first, so that none of them is left running alone at the end.
        ends = np.array([end for _, _, end in chunks])
        order = np.argsort(-ends, kind="stable")
        ordered = [chunks[index] for index in order.tolist()]
        table = self._tables([sequence for sequence, _, _ in ordered])
        kv_lens = ends[order]
        q_lens = kv_lens - np.array([start for _, start, _ in ordered])
        q_ends = q_lens.cumsum()
        positions = np.arange(batch.tokens) + (kv_lens - q_ends).repeat(q_lens)
        blocks = table[np.arange(count).repeat(q_lens), positions // size]

        # Padding is tokens with no slot, and sequences with no keys and no queries.
        inputs = np.zeros((6, max(rows, columns)), np.int32)
        inputs[SLOTS], inputs[Q_ENDS] = -1, batch.tokens
        inputs[POSITIONS, : batch.tokens] = positions
        inputs[SLOTS, : batch.tokens] = blocks * size + positions % size
        inputs[KV_LENS, :count], inputs[Q_ENDS, :count] = kv_lens, q_ends
        inputs[LAST, order] = q_ends - 1  # which puts the logits back in the batch's order
        self._prepared = Prepared(batch, ordered, inputs, table, (columns, rows, decoding))
        return self._prepared

    def _tables(self, sequences: list[Sequence]) -> np.ndarray:
        for row, sequence in enumerate(sequences):
            if self._rows[row] != sequence.table:  # comparing lists is far quicker than converting
                self._table[row, : len(sequence.table)] = self._rows[row] = sequence.table.copy()
        return self._table[: len(sequences), : max(map(len, self._rows[: len(sequences)]))].copy()

    def _upload(self, prepared: Prepared) -> None:
        batch, chunks, inputs, table, (_, _, decoding) = prepared
        if decoding:
            tokens = [one.tokens[start] for one, start, _ in chunks]
        else:
            tokens = [token for one, start, end in chunks for token in one.tokens[start:end]]
        inputs[TOKENS, : batch.tokens] = tokens
        for target, source in ((self.inputs, inputs), (self.table, table)):
            target[: source.shape[0], : source.shape[1]].copy_(torch.from_numpy(source))

    def forward(self, table: Tensor, columns: int, rows: int, decoding: bool) -> None:
        tokens, positions, slots = self.inputs[:KV_LENS, :columns]
        kv_lens, q_ends, last = self.inputs[KV_LENS:, :rows]
        ends = None if decoding else q_ends
        step = Step(tokens, positions, slots, table[:rows], kv_lens, ends, last)
        self.model.forward(step, self.cache, self.logits[:rows])
