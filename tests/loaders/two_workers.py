"""`model.fit` on two workers. TensorFlow's servers listen on every interface, so run it in a network namespace."""

import fcntl
import json
import multiprocessing
import os
import socket
import struct
import sys

WORKERS = ["127.0.0.1:23451", "127.0.0.1:23452"]
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def work(index, folder, results):
    os.environ["TF_CONFIG"] = json.dumps(
        {"cluster": {"worker": WORKERS}, "task": {"type": "worker", "index": index}}
    )
    import keras
    import numpy as np
    import tensorflow as tf

    from voxelbeam import loaders
    from voxelbeam.loaders.shards import choice

    class Strategy(tf.distribute.MultiWorkerMirroredStrategy):
        def reduce(self, reduce_op, value, axis):
            """Keras 3 passes tuples, and an axis for scalars. TensorFlow's own class takes neither."""
            whole = super().reduce
            return tf.nest.map_structure(lambda part: whole(reduce_op, part, None), value)

    strategy = Strategy()
    with strategy.scope():
        model = keras.Sequential([keras.Input((4, 4, 4, 4)), keras.layers.Dense(4)])
        model.set_weights([np.load(f"{folder}/kernel.npy"), np.zeros(4)])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        iou = keras.metrics.IoU(4, [1], sparse_y_pred=False, name="iou")
        model.compile(keras.optimizers.SGD(0.0), loss, weighted_metrics=[iou])
    options = {"batch_size": 4, "patch": (4, 4, 4), "dtype": "float32"}
    choice.MAP_FROM_BYTES = 0  # Training is mapped, and the strategy sends its graph to the workers.
    train = loaders.train_input(folder, **options)
    choice.MAP_FROM_BYTES = 1 << 60
    validation = loaders.eval_input(folder, rescale_weight=True, **options)
    steps = {"steps_per_epoch": train.steps, "validation_steps": validation.steps, "epochs": 2}
    results.put(model.fit(train(), validation_data=validation(), shuffle=False, verbose=0, **steps).history)
    multiprocessing.Event().wait()  # A worker that leaves first would fail the other.


def main(folder):
    fcntl.ioctl(socket.socket(), _SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", _UP))
    results = multiprocessing.Queue()
    for index in range(len(WORKERS)):
        multiprocessing.Process(target=work, args=(index, folder, results), daemon=True).start()
    print(json.dumps([results.get(timeout=180) for _ in WORKERS]))
    for worker in multiprocessing.active_children():
        worker.kill()


if __name__ == "__main__":
    main(sys.argv[1])
