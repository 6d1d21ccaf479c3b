import pickle
import shutil
from dataclasses import replace

import pytest

from voxelbeam.pipelines.runners.worker_setup import WorkerSetup
from voxelbeam.transforms.steps.wiring import marked_message


def refusal(setup):
    sent = pickle.dumps(setup)
    with pytest.raises(RuntimeError) as raised:
        pickle.loads(sent)
    return marked_message(raised.value)


@pytest.mark.parametrize("name", ["Python", "voxelbeam", "numpy"])
def test_a_worker_of_another_version_refuses(out, name):
    setup = WorkerSetup.for_cluster(str(out / ".work/abc/runner"), [])
    assert pickle.loads(pickle.dumps(setup)) == setup
    message = refusal(replace(setup, versions=setup.versions | {name: "0.0"}))
    assert f"has {name} {setup.versions[name]}, and the launcher 0.0." in message


def test_a_worker_with_its_own_folder_of_that_name_names_out(out):
    setup = WorkerSetup.for_cluster(str(folder := out / ".work/abc/runner"), [])
    shutil.rmtree(folder)
    folder.mkdir()
    assert f"cannot see {out}. Mount it" in refusal(setup)
