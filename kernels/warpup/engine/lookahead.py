"""Most steps only take the same sequences one token further. Such a step can be scheduled before
those tokens are known, while the GPU is still computing them, and Python's time is then hidden."""

from warpup.serving.memory import PagedMemory
from warpup.serving.requests import Batch
from warpup.serving.scheduler import Scheduler


def schedule_ahead(scheduler: Scheduler, memory: PagedMemory) -> Batch | None:
    """Call it after `advance`, and before the new tokens are appended. It gives what `schedule`
    will, unless a request arrives or ends early; then drop it, and nothing needs undoing."""
    if scheduler.waiting:
        return None
    batch = Batch()
    for request in scheduler.running:
        sequence = request.sequences[0]
        start = len(sequence.tokens)
        if request.width > 1 or sequence.computed < start:
            return None
        if start + 1 < request.prompt_length + request.max_new_tokens:  # or its token is its last
            if not memory.extend(sequence, start + 1):
                return None
            batch.chunks.append((sequence, start, start + 1))
    batch.tokens = len(batch.chunks)
    return batch if 0 < batch.tokens <= scheduler.policy.token_budget else None
