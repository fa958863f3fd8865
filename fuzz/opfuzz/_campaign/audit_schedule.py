"""Decides when a slice goes to the audits, and to which operator."""

import heapq
import math
import random

from optriage.case.schema import Operator, is_torchs

# With no new crash in sight, and with new ones pouring in.
_MOST_SHARE, _LEAST_SHARE = 0.6, 0.03
# New crash buckets for each second of fuzzing, at which the share is halfway between those.
_HALFWAY_RATE = 0.25
# The rate is that of about one round of the operators.
_SECONDS_PER_OPERATOR, _LEAST_SECONDS = 0.02, 1.0
# With this many operators or fewer, audits get their turn at once, whatever crashes.
_FEW_OPERATORS, _SHARE_OF_FEW = 100, 0.35
_SHARE_OF_ONLY_AUDITS = 0.9  # the rest goes on finding valid calls
# An audited call costs as much as some dozens of others.
_FIRST_SLICE_CALLS, _SLICE_CALLS = 16, 100
# A slice that takes longer has waited for torch to import what all will use.
_MOST_CHARGED_SECONDS = 0.45
_ADVANCE_SECONDS = 0.1  # charged until a slice is back, since several go out together
_ECHO_WEIGHT, _REWARD_NEW_CASE, _REWARD_MEMORY = 0.25, 4.0, 0.7


class AuditShare:
    """The audits' share of the time, which grows as new crashes grow rare."""

    def __init__(self, operators: int, has_audits: bool, has_others: bool) -> None:
        self.fit(operators)
        self._has_audits, self._has_others = has_audits, has_others
        self._buckets, self._seconds = 1.0, 1.0  # both fade; this start expects crashes
        self._owed = 0.0

    def fit(self, operators: int) -> None:
        """Says among how many operators the time is shared."""
        self._window = max(_LEAST_SECONDS, operators * _SECONDS_PER_OPERATOR)
        self._least = max(_LEAST_SHARE, _SHARE_OF_FEW * min(1, _FEW_OPERATORS / max(operators, 1)))

    @property
    def share(self) -> float:
        if not (self._has_audits and self._has_others):
            return _SHARE_OF_ONLY_AUDITS * self._has_audits
        rate = self._buckets / self._seconds
        return max(self._least, _MOST_SHARE * _HALFWAY_RATE / (rate + _HALFWAY_RATE))

    @property
    def is_due(self) -> bool:
        return self._owed > 0

    def after_fuzzing(self, seconds: float, new_buckets: int) -> None:
        fading = math.exp(-seconds / self._window)
        self._buckets = self._buckets * fading + new_buckets
        self._seconds = self._seconds * fading + seconds
        # A debt is capped, or audits would take over once some operator accepts its first call.
        self._owed = min(self._owed + seconds * self.share / (1 - self.share), self._window)

    def after_audit(self, seconds: float) -> None:
        self._owed -= seconds


class _Audited:
    def __init__(self, operator: Operator, favour: float, virtual_time: float) -> None:
        # torch's forms that write are mostly held against another overload, and no more.
        is_echo = not operator.takes_tensors or (is_torchs(operator.name) and operator.written)
        breadth = math.sqrt(min(len(operator.parameters), 10) or 1)
        self.weight = favour * breadth * (_ECHO_WEIGHT if is_echo else 1)
        self.virtual_time, self.reward, self.calls = virtual_time, 0.0, 0


class AuditSchedule:
    """Stride scheduling among the operators that have accepted a call."""

    def __init__(self, share: AuditShare, seed: int) -> None:
        self.share, self._random = share, random.Random(seed)
        self._operators: dict[str, _Audited] = {}
        self._queue: list[tuple[float, float, str]] = []
        self._front = 0.0  # the virtual time that a newcomer starts from

    def admit(self, operator: Operator, favour: float) -> None:
        if operator.name not in self._operators:
            self._operators[operator.name] = _Audited(operator, favour, self._front)
            self._line_up(operator.name)

    def take(self) -> tuple[str, int] | None:
        """Returns an operator and its number of calls, if an audit is due."""
        if not (self.share.is_due and self._queue):
            return None
        self._front, _, name = heapq.heappop(self._queue)
        self.share.after_audit(_ADVANCE_SECONDS)
        return name, min(_FIRST_SLICE_CALLS + self._operators[name].calls, _SLICE_CALLS)

    def put_back(self, name: str) -> None:
        self.share.after_audit(-_ADVANCE_SECONDS)
        self._line_up(name)

    def _line_up(self, name: str) -> None:
        audited = self._operators[name]
        luck = self._random.random() / audited.weight
        heapq.heappush(self._queue, (audited.virtual_time, luck, name))

    def learn(self, name: str, calls: int, seconds: float, new_cases: int) -> None:
        audited, seconds = self._operators[name], min(seconds, _MOST_CHARGED_SECONDS)
        audited.calls += calls
        audited.reward += (1 - _REWARD_MEMORY) * (new_cases * _REWARD_NEW_CASE - audited.reward)
        audited.virtual_time += seconds / (audited.weight * (1 + audited.reward))
        self.share.after_audit(seconds)
        self.put_back(name)
