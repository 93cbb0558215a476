"""What redaction keeps, as the names of classes in `_data` and of their fields.

Safe are the program's shape (ops, shapes, names of modules, line numbers), what it cost, and the
norms of gradients. Unsafe is whatever could quote source, arguments or data, or give a loss or a
weight. What is listed nowhere is left out too, and a test asks for a decision about it.
"""

SAFE = {
    "AfterPause": "gap time timing",
    "Allocations": "times bytes",
    "Axes": "step rows axes",
    "Blocks": "owner size made freed used grows",
    "Branch": "location kind true false on_tensor position",
    "Call": "path began ended arguments enclosed",
    "CallSite": "call location step inputs outputs row pairing",
    "CallTime": "seconds host_seconds device_seconds",
    "Cause": "location module op delta nodes op_delta",
    "Changes": "frees passes paths fuses devices factors",
    "Check": "findings ignored incomplete steps unchecked name passed fix advice seen notes",
    "Checkpointable": "type takes obstacle device_seconds is_hooked",
    "ClosureComparison": "variants sizes ranking lead findings notes",
    "Collective": "kind location elements in_backward",
    "CollectiveSite": "collective first_step last_step steps",
    "Comparison": (
        "diff first_step_diff gradients forward backward step time_causes forward_causes "
        "memory_causes findings sides same_function new_findings scripts"
    ),
    "ControlFlow": "name step branches notes",
    "Cost": "size nodes_created nodes_kept allocations allocated_bytes forward pullback total",
    "Curve": "name iterations values highest",
    "Cut": (
        "way call locations parameters certain reaches_loss constant_term broke_backward stopped "
        "first_step"
    ),
    "Decision": "branch outcome visit",
    "Dependence": "dim causal length leak locations module call batch_norm only_batch_norm notes",
    "Diff": "before after backward forward indicative loose repeats divergence inside",
    "Divergence": (
        "found update phase locations module size rounding before compared notes step node "
        "by_optimizer gaps steps harmless_edits unchecked_edits before_step before_node kind "
        "others repeated_in changed_line outside_training"
    ),
    "DroppedSteps": (
        "fingerprint count first last backward_seconds slowest_backward_seconds most_nodes "
        "most_saved_bytes"
    ),
    "Edges": "source target slot output",
    "Edits": "before after matches differences moves severed too_different",
    "Ending": "ranks step reason",
    "Event": "what parameters locations traits detail optimizers step time",
    "Failure": (
        "kind backward_at op saved_at made_at reused_at freed_at is_second_loss is_weight "
        "written_at written_by step"
    ),
    "Finding": "kind severity message fix locations explanation parameters step node",
    "FlowSums": "names stretches width",
    "Fork": "first second shared",
    "Gap": "phase position size label differs",
    "GradientCheck": "equal parameters node tolerance",
    "GradientFlow": "stretches layers _outline",
    "GraphBreak": "location",
    "Group": "name first_rank size",
    "GroupLog": "group count latest sites",
    "Growth": (
        "exponent superlinear location op chained locations steps updates was_reset still_growing "
        "retained_at kept_at nodes_per_step bytes_per_step"
    ),
    "Holder": "kind location module bytes",
    "HostRead": "call location times",
    "IdlePenalty": "first_call steady pauses operations profiled_gap device notes",
    "IgnoredGradient": "step row made_at",
    "Input": "slot source output",
    "LayerFlow": "name elements trainable_elements gradient_norms update_ratios not_finite",
    "Leak": "dim length source output locations call given made is_direct",
    "Line": "location branches nodes seconds",
    "LineTime": "location phase seconds activity",
    "ListedParameter": "name elements trainable optimizer",
    "LoaderTime": (
        "location workers seconds batches trains busy_seconds is_shortened longest_waits_seconds"
    ),
    "LoneView": "location view_bytes storage_bytes outlives_steps",
    "LossTerm": "location op count gradient_norm total_norm into into_tensors into_parameters",
    "Losses": (
        "location step backpropagated dropped unread passed_over parameters is_discarded "
        "reassigned_at idle_rows idle_passes"
    ),
    "Masked": "row mask",
    "Measures": (
        "saved_bytes saved_parameter_bytes seconds host_seconds kernel_seconds started "
        "gradient_norm finite"
    ),
    "Memory": (
        "device blocks phases saves calls modules ran_out_at others batch_size optimizers "
        "needless is_pretend is_thinned"
    ),
    "Mixing": "model location shape knows_samples leaks only_in_training",
    "ModelCalls": (
        "location is_training builds_graph step parameters trained dropped scored_at over_loader "
        "sampled dropout_at updates_statistics most_alive added_at saved_bytes exported_at "
        "stored_at"
    ),
    "ModuleCalls": "type calls seconds",
    "Move": "old new",
    "Needless": "waste location rows",
    "Node": (
        "index op module location shapes strides dtype parameter arguments saved saved_bytes "
        "saved_parameter_bytes seconds host_seconds kernel_seconds started gradient_norm finite "
        "inside"
    ),
    "Nodes": "structure measures regions",
    "NonFiniteStep": (
        "step scaled gradients_are_finite run norms since backward_at holder out_of_domain masked "
        "survived"
    ),
    "NormClip": "location parameters",
    "Norms": "step gradient",
    "Operand": "shape dtype requires_grad",
    "OperationPenalty": "op module location steady_seconds after_pause_seconds",
    "OptimizerHistory": (
        "number kind is_standard built_at stepped_at updates parameters trainable repeated "
        "applied built first_stepped last_stepped first_iteration first_step began_with_state "
        "has_state predecessor loaded_at groups schedule scaler watched_updates closures is_current"
    ),
    "OptimizerUse": "type location can_fuse factored_bytes",
    "Overwrite": "step op saved_at written_at way",
    "Owner": "kind location module",
    "Pace": "rank own_seconds idle_seconds forward_seconds backward_seconds",
    "Pairing": (
        "location call shapes with_itself axis_was_added both_learn used_at by_loss step row"
    ),
    "Parameter": (
        "name shape module made_at made_in_forward first_used_at reached optimizer optimizer_at "
        "missed_updates kept_gradient written follows holder model module_called in_eval_mode"
    ),
    "ParameterColumns": "listed gradient_norm zero_share update_ratio",
    "ParameterGroup": "parameters",
    "PathComparison": "first second fork diff",
    "PhaseStart": "phase seconds",
    "PhaseTime": "phase seconds",
    "Plan": "budget_bytes",
    "Prediction": "paths peak_bytes added_seconds recorded_bytes at_peak notes batch_sizes",
    "Probabilities": "step row sigmoid",
    "RankGroup": "ranks fingerprint nodes parameters diff",
    "Ranks": (
        "ranks world_size missing step differing_steps groups uneven typical stragglers endings "
        "killed"
    ),
    "Recompilation": "step function location seconds gave_up",
    "Recomputed": "step call location checkpoint_at",
    "Recording": "steps findings ignored dropped incomplete lost facts",
    "Region": "operations inputs outputs module_types",
    "Rounding": "parameter dtype locations step updates elements moved gradient_norm is_warming",
    "RuleCheck": "rule reference checks",
    "SavedTensor": "name shape dtype",
    "Saves": "block saved needed released",
    "Scaler": "built_at was_loaded first_skips",
    "Schedule": "built_at stepped_at steps idle_steps time first_position position length",
    "Script": "starts steps seeded graph_varies values_vary given_seeds shortened",
    "Seen": "iterations epochs evaluations processes untrained shortened",
    "ShortenedEpochs": "location batches length",
    "Side": "first_call_seconds host_forward_seconds host_backward_seconds host_bound",
    "SparseTable": "parameter",
    "SplitDraw": "step call location same_state",
    "Standstill": "location",
    "Step": (
        "nodes index operations passes forward_seconds backward_seconds host_backward_seconds "
        "idle_seconds device module_calls host_reads forward_allocations backward_allocations "
        "host_forward_seconds tied_names graph_breaks parameter_columns memory loss_terms "
        "iteration phases"
    ),
    "Stretch": "first last steps",
    "Structure": "op module location shapes strides dtype parameter arguments saved edges callers",
    "TargetView": "model location loss_at offset leak is_causal is_scattered",
    "TensorCopy": "location",
    "Time": (
        "by_phase lines own_seconds iterations epochs evaluations updates loaders cores "
        "worker_lines idle_seconds"
    ),
    "Timing": "ratio low high verdict seconds samples seconds_needed",
    "TrainingLog": "parameters events reached written has_trained",
    "UnevenCall": "step call location feeds ranks",
    "UnevenUse": "parameters used_by unused_by",
    "Untested": "question subject locations reason",
    "UpdatePattern": "what locations parameters times out_of step detail",
    "Variant": "name costs growth flow same_function_as same_graph_as",
    "Way": "changes actions peak_bytes added_seconds changes_results",
    "WaysToFit": "budget_bytes step device peak_bytes ways lowest at_lowest notes",
    "WorkerDraw": "loader_at epoch worker location stream is_global is_shuffled",
    "Wrapper": "group location parameters added cast bypassed_at paused_at",
}
"""Text in these still loses source lines, paths and the messages of exceptions."""

WITHOUT_FIGURES = {
    "Check": "detail",
    "Cost": "value_mismatch gradient_mismatch",
    "Diff": "doubt",
    "Divergence": "explanation",
    "GradientCheck": "explanation",
    "GraphBreak": "reason",
}
"""Sentences that are kept without their numbers and quotations."""

REDUCED = {
    "Branch": "text",
    "Check": "changed_files",
    "Comparison": "environment",
    "Diff": "names",
    "Divergence": "names",
    "FlowSums": "sums",
    "IdlePenalty": "environment",
    "Recording": "environment",
    "Script": "environment changed_files",
    "Step": "error notes",
}
"""Fields of which `redact.py` keeps a part."""

UNSAFE = {
    "Batches": "*",
    "CallSite": "arguments",
    "Check": "exception",
    "Derivative": "*",
    "Divergence": "losses resume difference",
    "Event": "value",
    "InputDerivative": "*",
    "Measured": "*",
    "NormClip": "limit",
    "Norms": "loss weights",
    "OddLoss": "*",
    "Operand": "values",
    "OptimizerHistory": "loaded_rate",
    "Outcome": "*",
    "ParameterColumns": "weight_norm update_norm",
    "ParameterGroup": "given_rate rates",
    "Placement": "*",
    "Rate": "*",
    "Recompilation": "cause",
    "Seen": "loss",
    "Slope": "*",
    "Step": "sources values loss",
    "UpdatePattern": "value",
    "Values": "*",
    "Work": "*",
}
"""What was decided against. A star stands for the whole class."""

CURVES = ("iteration time", "gradient norm", "memory peak")
ENVIRONMENT = (
    "graphscope", "torch", "python", "platform", "threads", "gpu", "rank", "world_size",
    "checkpoint", "lags", "merged_ranks", "stopped",
)  # fmt: skip
FINDINGS = (
    "inplace_modified", "stale_graph", "graph_cut", "unused_parameter", "wrong_gradient",
    "unwanted_gradient", "eval_mode", "silent_broadcast", "double_softmax", "dead_gradient",
    "graph_growth", "slow_backward", "excess_saved_memory", "softmax_axis", "unused_loss",
    "idle_optimizer", "train_mode",
)  # fmt: skip
"""The kinds whose text holds only safe figures. Others lose their figures and explanation."""


def listed(table: dict[str, str], kind: type) -> list[str]:
    """Return the fields that a table lists for a class and for its bases."""
    return [name for base in kind.__mro__ for name in table.get(base.__name__, "").split()]
