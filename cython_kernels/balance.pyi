CHAIN_BYTES: int

def one_lane(side_by_side: bool) -> int: ...

class Chain:
    def __init__(self, address: int, a_workspace: int, b_workspace: int) -> None: ...
    def link(
        self,
        number: int,
        *,
        weights: int,
        input: int,
        b_input: int,
        output: int,
        group: int,
        a_end: int,
        b_start: int,
        meets: bool,
    ) -> None: ...
    def job(
        self,
        *,
        layers: int,
        alone: bool,
        spins: bool,
        staged: bool,
        a_routine: int,
        b_routine: int,
        copy_to: int,
        copy_from: int,
        copy_bytes: int,
    ) -> None: ...
    def lead(self, line: int) -> int:
        """The nanoseconds that the job took, or -1 if B is gone."""
    def follow(self, line: int) -> None: ...
    def fork_follower(self, line: int, leaders_line: int) -> int: ...
