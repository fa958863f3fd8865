"""Decides how much of a campaign's time goes to audits: more, as new crashes grow rare."""

import math

# With no new crash in sight, and with new ones pouring in.
_MOST_SHARE, _LEAST_SHARE = 0.6, 0.03
# New crash buckets for each second of fuzzing, at which the share is halfway between those.
_HALFWAY_RATE = 0.08
# The rate is that of about one round of the operators.
_SECONDS_PER_OPERATOR, _LEAST_SECONDS = 0.02, 1.0
# With this many operators or fewer, audits get their turn at once, whatever crashes.
_FEW_OPERATORS, _SHARE_OF_FEW = 100, 0.35
_SHARE_OF_ONLY_AUDITS = 0.9  # the rest goes on finding valid calls


class AuditShare:
    def __init__(self, operators: int, has_audits: bool, has_others: bool) -> None:
        self._window = max(_LEAST_SECONDS, operators * _SECONDS_PER_OPERATOR)
        self._has_audits, self._has_others = has_audits, has_others
        self._least = max(_LEAST_SHARE, _SHARE_OF_FEW * min(1, _FEW_OPERATORS / max(operators, 1)))
        self._buckets, self._seconds = 1.0, 1.0  # both fade; this start expects crashes
        self._owed = 0.0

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
