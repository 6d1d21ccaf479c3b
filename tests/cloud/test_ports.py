import psutil
import pytest

from tests.cloud.builds import Moment, at
from voxelbeam.pipelines import build


def listening():
    sockets = psutil.Process().net_connections()
    return {socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN}


def ports_opened_by_a_build(source, out, flags):
    before, during = listening(), []
    with at(Moment("before", "create", ".tfrecord"), lambda: during.append(listening())):
        build(source, out, workers=2, pipeline_options=flags)
    return during[0] - before


@pytest.mark.parametrize("flags", [[], ["--runner=DirectRunner"]])
def test_a_local_build_opens_no_port(source, tmp_path, flags):
    assert not ports_opened_by_a_build(source, tmp_path, flags)
