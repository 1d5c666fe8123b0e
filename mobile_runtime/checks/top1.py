"""`top1`: each row has the same top class."""

from dataclasses import dataclass

from mobile_runtime.checks.topk import RankCheck


@dataclass(frozen=True)
class Top1(RankCheck):
    name = "top1"
    usage = "top1, with no number"
    needs = "rows of float scores"

    @property
    def worst_rank(self) -> int:
        return 1
