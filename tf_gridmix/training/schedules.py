"""Schedules of the learning rate, the mixing probability and the drop rate."""

from typing import Any

import keras
from keras import ops
from keras.optimizers import schedules

LEARNING_RATE_SCHEDULES = ("cosine", "linear", "exponential")
COMPILED_SCHEDULE = "compiled"  # The learning rate of a compiled model's optimizer, constant or not.


@keras.saving.register_keras_serializable(package="tf_gridmix")
class WarmupSchedule(schedules.LearningRateSchedule):
    """`scale * min(1, (step + 1) / warmup_steps) * schedule(max(0, step - delay))`."""

    def __init__(self, schedule: Any, warmup_steps: int, scale: float = 1.0, delay: int = 0) -> None:
        self.schedule = schedules.deserialize(schedule) if isinstance(schedule, dict) else schedule
        self.warmup_steps, self.scale, self.delay = warmup_steps, scale, delay

    def __call__(self, step: Any) -> Any:
        ramp = ops.minimum((ops.cast(step, "float32") + 1) / max(self.warmup_steps, 1), 1.0)
        return self.scale * ramp * ops.cast(self.schedule(ops.maximum(step - self.delay, 0)), "float32")

    def get_config(self) -> dict[str, Any]:
        return {**vars(self), "schedule": schedules.serialize(self.schedule)}


def create_learning_rate_schedule(
    kind: str, peak: float, step_count: int, warmup_steps: int = 0
) -> schedules.LearningRateSchedule:
    """Return a schedule that rises to `peak` in `warmup_steps`, and decays over the remaining steps."""
    if warmup_steps:
        decay = create_learning_rate_schedule(kind, peak, max(step_count - warmup_steps, 1))
        return WarmupSchedule(decay, warmup_steps, delay=warmup_steps)
    if kind == "cosine":
        return schedules.CosineDecay(peak, step_count)
    if kind == "linear":
        return schedules.PolynomialDecay(peak, step_count, end_learning_rate=0.0)
    return schedules.ExponentialDecay(peak, step_count, 0.01)


def create_linear_ramp(final_value: float, step_count: int) -> schedules.LearningRateSchedule:
    """Return a schedule that rises linearly from 0 to `final_value`."""
    return schedules.PolynomialDecay(0.0, step_count, end_learning_rate=float(final_value))


def create_windowed_probability(
    prob: float, warmup: float, finish: float, step_count: int
) -> float | schedules.LearningRateSchedule:
    """Return `prob`, set to 0 for the first `warmup` and the last `finish` fraction of the steps."""
    if not warmup and not finish:
        return prob
    boundaries = [round(warmup * step_count) - 1, round((1 - finish) * step_count) - 1]
    return schedules.PiecewiseConstantDecay(boundaries, [0.0, prob, 0.0])
