"""How far a run has come, by epochs or by the clock."""

from dataclasses import dataclass

from groundshift.training.state import Progress

VALIDATION_SHARE = 0.1  # of a time budget
_MOST_VALIDATIONS = 20
# Rough costs on two CPU cores, which a time budget sets aside.
_CLOSING_SECONDS = 4  # the last checkpoint and the plot
_CONVERTING_SECONDS = 45  # to ONNX and int8
_FORWARD_SHARE = 0.4  # of a training step
_VALIDATION_MARGIN = 1.1


def pause_within(seconds: float, usual: float) -> float:
    """The seconds for which a step was suspended, as on a sleeping laptop. They must not use up a time budget."""
    return seconds - usual if usual and seconds > 30 + 10 * usual else 0


def batch_norm_batches(steps: int) -> int:
    """How many batches measure batch norm's statistics anew after training. Under ten would be no better."""
    return min(40, steps // 5) if steps >= 50 else 0


@dataclass(frozen=True)
class Budget:
    """`epochs`, validating after each, or `minutes` with validation included."""

    epochs: int | None
    minutes: float | None
    tries_int8: bool = False  # within those minutes

    def plan_validation(self, pairs: int, seconds_per_pair: float) -> tuple[int, int]:
        """How many times to validate, and on how many pairs."""
        if self.minutes is None:
            return self.epochs or 1, pairs
        affordable = int(VALIDATION_SHARE * self.minutes * 60 / seconds_per_pair)
        times = affordable // (2 * pairs)  # repeats get half the share, since the last weights are usually the best
        return min(max(times, 1), _MOST_VALIDATIONS), min(max(affordable, 4), pairs)

    def done(self, progress: Progress, steps_per_epoch: int) -> float:
        """The share of the training steps taken, from 0 to 1."""
        if self.minutes is None:
            return progress.step / ((self.epochs or 1) * steps_per_epoch)
        to_validate = (progress.validations_planned - progress.validations) * progress.validation_seconds
        left = self.minutes * 60 - progress.seconds - _VALIDATION_MARGIN * to_validate - _CLOSING_SECONDS
        left -= self.tries_int8 * (_CONVERTING_SECONDS + progress.validation_seconds)
        if not progress.step:
            return 0
        step_seconds = progress.training_seconds / progress.step
        left -= _FORWARD_SHARE * step_seconds * batch_norm_batches(progress.step)
        return 1 if left < step_seconds else progress.training_seconds / (progress.training_seconds + left)
