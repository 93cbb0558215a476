"""The probes, in the order in which they are sent each event."""

from graphscope._capture.compiled.compilations import Compilations
from graphscope._capture.compiled.regions import CompiledRegions
from graphscope._capture.events import Probe
from graphscope._capture.log import CallLog
from graphscope._capture.loop.curves import Curves
from graphscope._capture.probes.backward_errors import BackwardErrors
from graphscope._capture.probes.backward_labels import DerivedNodes, LateNames
from graphscope._capture.probes.backward_times import BackwardTimes
from graphscope._capture.probes.batches import BatchLog
from graphscope._capture.probes.collectives import Collectives
from graphscope._capture.probes.custom_backward import CustomBackward
from graphscope._capture.probes.flow import Flow
from graphscope._capture.probes.forward_times import ForwardTimes
from graphscope._capture.probes.gradients import GradientNorms
from graphscope._capture.probes.host_reads import HostReads
from graphscope._capture.probes.leaks import Leaks
from graphscope._capture.probes.memory import LiveMemory
from graphscope._capture.probes.non_finite import NonFinite
from graphscope._capture.probes.operations import Operations
from graphscope._capture.probes.overwrites import Overwrites
from graphscope._capture.probes.parameters import ParameterStates
from graphscope._capture.probes.probabilities import SigmoidResults
from graphscope._capture.probes.profiler import Profiler
from graphscope._capture.probes.recomputation import Recomputation
from graphscope._capture.probes.rounding import Averages, RoundedUpdates
from graphscope._capture.probes.settings import SoftmaxAxes
from graphscope._capture.probes.sparse_tables import SparseTables
from graphscope._capture.probes.term_gradients import TermGradients
from graphscope._capture.probes.views import LoneViews
from graphscope._capture.probes.wrappers import Wrappers
from graphscope._capture.provenance.tracker import ProvenanceTracker
from graphscope._capture.updates.evaluations import Evaluations
from graphscope._capture.updates.freezing import Freezing
from graphscope._capture.updates.gradients import Gradients
from graphscope._capture.updates.loading import Loading
from graphscope._capture.updates.log import Log
from graphscope._capture.updates.losses import DroppedLosses
from graphscope._capture.updates.modes import Modes
from graphscope._capture.updates.optimizers import Optimizers
from graphscope._capture.updates.widening import Widening
from graphscope._capture.values.forward import ForwardValues
from graphscope._capture.values.gradients import GradientValues
from graphscope._capture.values.updates import UpdateValues

PROBES: list[type[Probe]] = [
    Curves,
    BatchLog,
    ForwardTimes,
    BackwardTimes,
    LateNames,
    DerivedNodes,
    CompiledRegions,
    Compilations,
    ProvenanceTracker,
    Log,
    Optimizers,
    Gradients,
    Loading,
    Evaluations,
    DroppedLosses,
    Averages,
    Freezing,
    Modes,
    Widening,
    RoundedUpdates,
    HostReads,
    SparseTables,
    CallLog,
    SoftmaxAxes,
    SigmoidResults,
    Overwrites,
    Recomputation,
    CustomBackward,
    LoneViews,
    Leaks,
    Collectives,
    Wrappers,
    BackwardErrors,
    ForwardValues,
    GradientValues,
    UpdateValues,
    GradientNorms,
    ParameterStates,
    Flow,
    TermGradients,
    NonFinite,
    Profiler,
    Operations,
    LiveMemory,
]
