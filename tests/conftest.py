import gc
import socket
from collections import Counter
from contextlib import nullcontext

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.devices import pretend_devices

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever of our modules earlier tests have imported.
providers.is_local_module_file = lambda _: False

# Folders, files and tests that start other processes, load large libraries or take seconds. One
# test can also be marked `slow` where it stands.
SLOW = (
    "tests/capture/test_compilers.py",
    "tests/capture/test_lifetimes.py::test_a_very_deep_graph",
    "tests/capture/test_passive.py::test_random_programs",
    "tests/capture/test_probes.py::test_findings_do_not_depend",
    "tests/cli/test_run_children.py",
    "tests/cli/test_run_like_python.py",
    "tests/cli/test_run_records.py",
    "tests/compare/test_causes.py",
    "tests/distributed/test_real_jobs.py",
    "tests/files/test_bad_files.py::test_a_wrong_document",
    "tests/files/test_bad_files.py::test_any_flipped_byte",
    "tests/html/",
    "tests/values/test_causes.py::test_a_long_harmless_run",
    "tests/workflow/test_docs.py::test_an_example_runs",
    "tests/workflow/test_docs.py::test_the_code_of_a_page_runs",
    "tests/workflow/test_installation.py",
    "tests/workflow/test_make_dot.py::test_a_very_deep_graph",
    "tests/workflow/test_make_dot.py::test_unnamed_tensors",
    "tests/workflow/test_notebook.py",
    "tests/workflow/test_pretrained_example.py",
    "tests/workflow/test_pytest_plugin.py::test_a_snapshot_is_written",
    "tests/workflow/test_trainers.py",
    "tests/zoo/",
)

# These run whole programs in each test, so only every fifth test of a file counts as quick.
SAMPLED = (
    "tests/capture/test_lifetimes.py",
    "tests/capture/test_probes.py",
    "tests/capture/test_repeats.py",
    "tests/cases/",
    "tests/cli/test_reading_commands.py",
    "tests/closures/test_facts.py",
    "tests/compare/",
    "tests/compiled/",
    "tests/diff/test_models.py",
    "tests/diff/test_properties.py",
    "tests/distributed/",
    "tests/experiments/test_models.py",
    "tests/findings/test_evaluations.py",
    "tests/findings/test_idle_work.py",
    "tests/findings/test_state.py",
    "tests/findings/test_still_weights.py",
    "tests/findings/test_update_order.py",
    "tests/loop/test_depth.py",
    "tests/pictures/test_diffs.py",
    "tests/tracer/test_random_programs.py",
    "tests/training/test_dependence.py",
    "tests/training/test_gradient_sizes.py",
    "tests/training/test_losses.py",
    "tests/training/test_wrong_gradients.py",
    "tests/values/",
)

# These are not about where a run's time goes, so the machine's pace must not show in their results.
STEADY = (
    "tests/cases/",
    "tests/compiled/",
    "tests/diff/",
    "tests/experiments/",
    "tests/files/",
    "tests/findings/",
    "tests/html/",
    "tests/pictures/",
    "tests/reports/",
    "tests/training/",
    "tests/values/",
)
_collected = Counter()


def pytest_ignore_collect(collection_path, config):
    """Spare `make quick` the imports of files that it has no test of."""
    is_slow = collection_path.is_file() and _id(collection_path, config).startswith(SLOW)
    return (is_slow and config.option.markexpr == "not slow") or None


def _id(path, config):
    return path.relative_to(config.rootpath).as_posix()


def pytest_itemcollected(item):
    file = item.nodeid.partition("::")[0]
    if item.nodeid.startswith(SLOW) or (file.startswith(SAMPLED) and _collected[file] % 5):
        item.add_marker("slow")
    _collected[file] += 1


@pytest.fixture(autouse=True, scope="module")
def _small_heap():
    """Hide what is loaded from the collector. Each look at all of it takes up to a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def _steady_module(request):
    """Prepare for a module's own fixtures too, which are built before those of each test."""
    from tests.support.steady import steady_runs

    _seed_one_thread()
    with steady_runs() if request.node.nodeid.startswith(STEADY) else nullcontext():
        yield


@pytest.fixture(autouse=True)
def _one_seeded_thread():
    _seed_one_thread()


def _seed_one_thread():
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def pretend():
    """The pretend devices, for `cuda` tests that set a kernel's cost or count what was asked."""
    import torch

    devices = pretend_devices() or pytest.skip("needs the pretend devices: `make test-devices`")
    yield devices
    devices.clear_costs()
    for index in range(torch.accelerator.device_count()):
        torch.accelerator.synchronize(index)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device: `make test-devices`")
    if item.get_closest_marker("mps"):
        import torch

        if not torch.mps.is_available():
            pytest.skip("needs an MPS device: `make test-devices`")


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A process group of this process alone."""
    import torch

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])  # The loopback.
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield torch.distributed.group.WORLD
    torch.distributed.destroy_process_group()
