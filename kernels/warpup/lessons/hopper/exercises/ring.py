"""Where a copy goes, and which phases its producer and consumer wait for."""


def ring_position(n: int, slots: int) -> tuple[int, int, int]:
    """For copy n: its slot, the parity that the producer waits for at that slot's `empty` barrier,
    and the parity that a consumer waits for at its `full` barrier. Each parity is 0 or 1."""
    # BEGIN SOLUTION
    # START: return n % slots, 0, 0
    lap = n // slots
    return n % slots, (lap - 1) % 2, lap % 2
    # END SOLUTION
