"""The least prefill that any cache, in any order, can get away with."""


def fewest_tokens(prompts: list[list[int]]) -> int:
    # BEGIN SOLUTION
    # START: total = sum(len(prompt) for prompt in prompts)  # Your code here: this shares nothing.
    total = 0
    previous: list[int] = []
    for prompt in sorted(prompts):
        shared = 0
        while shared < len(previous) and prompt[shared] == previous[shared]:
            shared += 1
        total += len(prompt) - shared
        previous = prompt
    # END SOLUTION
    return total
