"""Watches torch while a program runs. The other packages import only the names listed here."""

from graphscope._capture import torch_private
from graphscope._capture.aside import observed_by, outer_recording_unaware, refusing_side_effects
from graphscope._capture.devices import is_capturing, keep_off_devices, wait_for_devices
from graphscope._capture.environment import environment
from graphscope._capture.events import Call, Context, Gradients, ModuleCall, Pass, Probe
from graphscope._capture.graph.names import Model
from graphscope._capture.graph.node_facts import dtype_name
from graphscope._capture.graph.walk import Walk, root_nodes, unobserved, walk
from graphscope._capture.hooks.table import after_training_calls, around_passes
from graphscope._capture.loop.loop import Loop
from graphscope._capture.loop.sampler import stack_of
from graphscope._capture.loop.timeline import Timeline
from graphscope._capture.progress import Batch, Epoch, Progress
from graphscope._capture.record import (
    LiveRecording,
    add_probe,
    after_each_step,
    before_each_backward,
    before_new_collectives,
    follow_training,
    read_now,
)
from graphscope._capture.recorder import Recorder, outer_recording_paused
from graphscope._capture.snapshot import snapshot
from graphscope._capture.syntax import syntax_of
from graphscope._capture.tensors import ByTensor
from graphscope._capture.torch_functions import call_name, tensors_in
from graphscope._capture.values.handover import Handover
from graphscope._capture.watched_call import WatchedCall

__all__ = [
    "Batch",
    "ByTensor",
    "Call",
    "Context",
    "Epoch",
    "Gradients",
    "Handover",
    "LiveRecording",
    "Loop",
    "Model",
    "ModuleCall",
    "Pass",
    "Probe",
    "Progress",
    "Recorder",
    "Timeline",
    "Walk",
    "WatchedCall",
    "add_probe",
    "after_each_step",
    "after_training_calls",
    "around_passes",
    "before_each_backward",
    "before_new_collectives",
    "call_name",
    "dtype_name",
    "environment",
    "follow_training",
    "is_capturing",
    "keep_off_devices",
    "observed_by",
    "outer_recording_paused",
    "outer_recording_unaware",
    "read_now",
    "refusing_side_effects",
    "root_nodes",
    "snapshot",
    "stack_of",
    "syntax_of",
    "tensors_in",
    "torch_private",
    "unobserved",
    "wait_for_devices",
    "walk",
]
