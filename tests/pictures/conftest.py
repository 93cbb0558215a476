import pytest

import graphscope as gs
from benchmarks.workloads import gpt2, lstm
from tests.pictures.support import step_of
from tests.support.steady import made_up_node_times


@pytest.fixture(scope="package", autouse=True)
def _made_up_node_times():
    with made_up_node_times():
        yield


@pytest.fixture(scope="package")
def gpt2_step():
    return step_of(*gpt2(thin=True))


@pytest.fixture(scope="package")
def gpt2_diff(gpt2_step):
    return gs.diff(gpt2_step, step_of(*gpt2(thin=True, extra_op_in=7)))


@pytest.fixture(scope="package")
def lstm_step():
    return step_of(*lstm())
