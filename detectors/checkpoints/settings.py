"""What counts as a checkpoint."""

from typing import Annotated

from pydantic import Field

from collector.section import Duration, Section


class CheckpointSettings(Section):
    least_bytes: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1e9
    """The smallest save or load, over all of a job's nodes. Smaller bursts are logs."""
    least_rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 5e6
    """Bytes a second below which a node is neither saving nor loading."""
    settle: Annotated[Duration, Field(gt=0, le=600)] = 60
    """How long all of a job's nodes must be quiet before a checkpoint is over."""
    usual_round_trips: dict[str, Annotated[Duration, Field(gt=0)]] = Field(default_factory=dict)
    """By export, as `nas:/checkpoints: 5ms`. Default: measured between checkpoints."""
